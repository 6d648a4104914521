"""This package saves snapshots of the policy, deletes spare ones, and restores the best one."""
