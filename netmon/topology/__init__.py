"""One fabric's cabling: its graph, tiers, rails and routes."""
