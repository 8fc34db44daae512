"""What is kept on disk: the collector's database, and recordings."""
