"""Runs a command and reads the ports meanwhile, for `netmon-agent watch`."""
