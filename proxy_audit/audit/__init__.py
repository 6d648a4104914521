"""The session that runs an audit beside training. No trainer is known here."""
