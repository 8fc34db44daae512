"""The `netmon-agent` command, with a file for each subcommand.

`netmon-agent --help` loads all of these files, so each imports slow libraries only inside its function.
"""
