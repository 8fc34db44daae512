"""Turns the series that other exporters have put into a Prometheus server into reports."""
