"""Costly labels: a worker that calls the judge, and a queue for people."""
