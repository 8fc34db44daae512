"""The `netmon` command, a file for each subcommand."""
