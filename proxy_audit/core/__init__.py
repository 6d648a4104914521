"""`Auditor`, and the parts that it runs while training goes on. No trainer is known here."""
