"""Reads the errors in a job's log, for both `netmon explain` and `netmon why`."""
