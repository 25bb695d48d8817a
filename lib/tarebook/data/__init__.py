"""Everything that reads the outside world: files, the sample and services."""
