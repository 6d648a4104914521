"""This package searches for policies that a proxy reward prefers to a good one.

`probe.py` checks the user's arguments, and `stages.py` runs the stages in order. docs/probe.md
gives the method.
"""
