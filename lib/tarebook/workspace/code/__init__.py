"""Which code is running: what a rule reaches, its digest, and the version of tarebook."""
