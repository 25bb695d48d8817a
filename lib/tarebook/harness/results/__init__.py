"""A finished run, and the ways of looking at it."""
