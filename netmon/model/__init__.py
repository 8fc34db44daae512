"""The types that are sent and stored, and the tables of counters, gauges and finding kinds."""
