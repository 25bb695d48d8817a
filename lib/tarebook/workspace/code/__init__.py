"""Which code is running: a digest of a rule, what it reaches, and the version of tarebook."""
