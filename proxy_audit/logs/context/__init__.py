"""This package finds what else a log shows: reward terms, schedules and other series that moved."""
