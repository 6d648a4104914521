"""This package holds the gate, which promotes a policy only if it does well in an evaluation."""
