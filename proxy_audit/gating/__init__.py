"""This package holds the gate, which promotes a policy only if it does well in an evaluation."""

# This turns MLflow's telemetry off before MLflow is imported and writes an id to the home folder.
import proxy_audit.tracking  # noqa: F401
