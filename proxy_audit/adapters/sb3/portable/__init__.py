"""Loads a snapshot and acts with it.

This folder is copied into each promoted model, so it imports nothing else of proxy-audit.
"""
