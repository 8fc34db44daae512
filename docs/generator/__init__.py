"""Writes the tables of the reference pages from the code. Run it with `make docs`."""
