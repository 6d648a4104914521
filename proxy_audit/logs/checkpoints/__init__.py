"""This package finds the checkpoint to go back to, among those that lie beside a log."""
