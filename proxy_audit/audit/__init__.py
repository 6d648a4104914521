"""This package runs an audit beside training or on saved checkpoints, whatever the trainer."""
