"""Parses the formats of other tools into netmon's model, with one module for each format."""
