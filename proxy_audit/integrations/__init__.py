"""Adapters to frameworks. They feed an `Auditor`, or mirror what it wrote."""
