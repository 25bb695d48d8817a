"""News, economic series and filings, each as it was known at the time."""
