"""The console's map. Its documents are no public API, and may change with the page."""
