"""Returns from the steps of envs: the reward sources that users name, and their sums."""
