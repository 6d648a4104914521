"""This package reads the proxy and true rewards from an env's steps, and sums them."""
