"""The one engine: size, gate, fill and book. No files, network or clock."""
