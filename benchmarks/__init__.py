"""These scripts measure every figure in docs/benchmarks.md and docs/comparison.md.

Run one from the root of the repository, as `python -m benchmarks.FOLDER.NAME --help`. Every module
in `error_rates`, `real_runs` and `speed` is such a script, and `support` holds what they share.
"""
