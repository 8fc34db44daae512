"""Reads cabling plans."""
