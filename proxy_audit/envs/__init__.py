"""This package reads the rewards that a user names from an env's steps, and sums them."""
