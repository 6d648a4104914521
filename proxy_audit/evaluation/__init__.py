"""This package compares saved policies on fresh episodes, which are played only to measure them."""
