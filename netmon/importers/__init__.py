"""Fetches the counters that other systems collect, and turns them into reports."""
