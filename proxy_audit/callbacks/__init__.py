"""`AuditCallback`, and the parts that it assembles, one job each."""
