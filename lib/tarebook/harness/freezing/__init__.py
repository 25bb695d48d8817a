"""Pin a spec by its terms, its code and its behaviour."""
