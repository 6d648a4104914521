"""This package compares rewards by the runs that trained on them, for `compare` and `sweep`.

`study.py` audits each reward's runs, and `run_results.py` cuts each audit down to one seed's
figures. `fairness.py` looks for what would make a comparison misleading. `standings.py` sums up
each reward, and `choosing.py` decides whether one is best, with the statistics in `over_seeds.py`.
The result is a `Comparison`, which `comparison_output.py` turns into JSON or a page.
"""
