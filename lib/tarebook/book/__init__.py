"""The one driver and its step: mark, propose and settle. No files, network or clock."""
