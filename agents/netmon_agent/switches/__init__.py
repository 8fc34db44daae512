"""Reads the switches: their cabling, routes and port counters."""
