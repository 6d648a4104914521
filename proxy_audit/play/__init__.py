"""SB3 models outside the training loop: saved, restored and played."""
