"""This package serves the page of `proxy-audit review`, where people compare or label episodes."""
