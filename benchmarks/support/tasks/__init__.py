"""These modules define the RL tasks that the benchmarks train.

The comparison with other detectors uses two sets that share no env: `tuning` and `reported`.
"""
