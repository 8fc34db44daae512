"""Runs probes: the torch workers, and the code that starts, directs and stops them."""
