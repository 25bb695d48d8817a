"""Analysts, their fusion and a debate. What they conclude is stored as dated scores."""
