"""Run a strategy forward a day at a time, record what each day was served, and replay it."""
