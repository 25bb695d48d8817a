"""One module an SDK. Each sends exactly one request, and only the guard may call it."""
