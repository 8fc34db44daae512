"""Reads the diagnostic tools that people run after a job has failed. `reader.TOOLS` lists the parsers."""
