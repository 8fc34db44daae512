"""Builds the Grafana dashboards. `python -m dashboards.generator` writes them to dashboards/grafana/dashboards."""
