"""A researcher's folders, and what is written down in them."""
