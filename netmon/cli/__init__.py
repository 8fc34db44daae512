"""The `netmon` command, with a file for each subcommand.

`netmon --help` loads all of these files, so each imports slow libraries only inside its function.
"""
