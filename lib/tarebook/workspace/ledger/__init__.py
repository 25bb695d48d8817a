"""All that was tried: its record in git, and the private index of that record."""
