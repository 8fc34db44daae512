"""Reads the files that ibdiagnet leaves in its output folder."""
