"""The HTTP routes, the SQLite store and the Prometheus export."""
