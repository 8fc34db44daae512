"""Runs in the Python of a job, which may be 3.8 and lacks netmon. This folder goes on its PYTHONPATH."""
