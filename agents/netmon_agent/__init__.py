"""What runs on a node. The modules are internal: see docs/stability.md."""
