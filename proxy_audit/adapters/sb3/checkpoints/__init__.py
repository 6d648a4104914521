"""This package audits and evaluates SB3 checkpoints that were saved without an audit."""
