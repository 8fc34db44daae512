"""Judges the logs of benchmarks and training jobs. The entry point is `verdict.explain`."""
