"""This package audits the returns that other tools have logged.

`runs.py` finds the runs in files and folders. A reader in `formats/` opens each log as a `Log`,
whose rows are a pandas DataFrame. `columns.py` picks the proxy and the true return, `rows.py` and
`tables.py` turn the rows into episodes, and `check.py` audits the episodes.

pandas is imported only where it is needed. Checking an audit's own folder does not load it, and
neither does checking arrays that have no groups.
"""
