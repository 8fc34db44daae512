"""Rules about cables, and about which ports should be up."""
