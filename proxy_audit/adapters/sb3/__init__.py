"""This package audits Stable-Baselines3 (SB3) training, and saves and plays SB3 models."""
