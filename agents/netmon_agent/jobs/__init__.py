"""`netmon-agent watch`: runs a command and reads the ports meanwhile."""
