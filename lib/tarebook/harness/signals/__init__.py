"""How well signals rank symbols, and what trading them earns."""
