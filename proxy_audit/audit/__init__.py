"""This package runs an audit beside training, or on saved checkpoints. It knows of no trainer."""
