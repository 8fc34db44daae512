"""The `netmon-agent` command, a file for each subcommand."""
