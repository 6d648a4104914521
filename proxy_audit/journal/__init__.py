"""The run folder: its journal, and the audit that the journal adds up to."""
