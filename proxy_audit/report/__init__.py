"""This package sums up audits, and renders them as self-contained HTML pages."""
