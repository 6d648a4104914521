"""Candidate rewards times seeds, as audited runs on Ray."""
