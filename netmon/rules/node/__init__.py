"""Rules about what is inside one node."""
