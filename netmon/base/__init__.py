"""Errors, units, hostlists, text and settings. This package imports nothing else of netmon."""
