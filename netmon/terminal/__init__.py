"""Printing, shared options and exit codes, for both `netmon` and `netmon-agent`."""
