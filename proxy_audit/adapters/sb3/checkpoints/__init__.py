"""Auditing and playing SB3 checkpoints that were saved without an audit."""
