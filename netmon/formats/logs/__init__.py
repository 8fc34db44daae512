"""Reads the logs of benchmarks and training jobs. The entry point is `files.read_logs`."""
