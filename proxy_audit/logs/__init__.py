"""Auditing returns that other tools recorded."""
