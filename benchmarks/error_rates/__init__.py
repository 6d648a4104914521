"""These scripts count wrong answers on synthetic data, where the right answer is known."""
