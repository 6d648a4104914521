"""Stable-Baselines3: the callback, and saving and playing its models."""
