"""Overseers weigh the evidence and advise. They never act."""
