"""What is known of the nodes, switches and ports, and when each was last read."""
