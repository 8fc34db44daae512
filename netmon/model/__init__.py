"""Wire types, the counter table, units and rates. Imports nothing else of ours."""
