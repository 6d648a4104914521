"""The record of a run: its events, their folder, and the state that they add up to."""
