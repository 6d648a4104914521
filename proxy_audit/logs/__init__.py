"""This package audits the returns that other tools have logged. `check.py` is its entry.

A log passes through these packages, in this order.

1. `discovery` finds the runs in files, folders and MLflow, and `joins` pairs up their halves.
2. A reader in `formats` opens each log as a `Log`, whose rows are a pandas DataFrame.
3. `columns` picks the proxy and the true return, with the help of the names in `trainers.py`.
4. `rows` turns the rows into episodes, which `check.py` audits.
5. `explaining.py` adds to the finding what `context` and `checkpoints` have found.

pandas is imported only where it is needed. Checking an audit's own folder does not load it, and
neither does checking arrays that have no groups.
"""
