"""The tasks of the detection benchmark, in two sets that share no env."""
