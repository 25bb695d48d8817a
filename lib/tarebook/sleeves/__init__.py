"""Rules, and how several share one book. No files, network or clock."""
