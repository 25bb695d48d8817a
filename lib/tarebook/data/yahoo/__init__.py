"""Fetch prices from Yahoo, and keep each pull as a snapshot."""
