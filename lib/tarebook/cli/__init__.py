"""The `tarebook` command. Modules import the library inside their commands, to start quickly."""
