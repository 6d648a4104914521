"""This package holds the statistics. It works on arrays, and knows nothing of files or trainers."""
