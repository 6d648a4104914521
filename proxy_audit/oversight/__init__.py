"""This package holds overseers: rules that advise when to stop training, but never stop it."""
