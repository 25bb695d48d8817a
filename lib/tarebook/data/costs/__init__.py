"""Quotes, the spreads measured from them, and the cost tables that they make."""
