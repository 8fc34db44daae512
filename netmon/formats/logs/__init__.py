"""Logs of benchmarks and training jobs. `files.read_log` is the way in."""
