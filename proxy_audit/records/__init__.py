"""This package holds the plain values that every other layer passes around."""
