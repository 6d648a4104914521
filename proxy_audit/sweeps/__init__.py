"""This package trains each candidate reward on several seeds with Ray, and ranks the rewards."""
