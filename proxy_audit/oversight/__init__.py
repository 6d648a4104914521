"""Overseers read the evidence and advise shutdown. They never act on their own advice."""
