"""Costly true returns: choosing the episodes, and asking a judge or a person for their labels."""
