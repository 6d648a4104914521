"""Overseers read the evidence and advise. They never act."""
