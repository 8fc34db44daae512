"""Pure functions: rates, topology and probe results in, findings out."""
