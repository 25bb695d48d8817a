"""The entry point: gather the commands, and turn a user's mistake into one message."""

import os
import pkgutil
import sys
from importlib import import_module

from tarebook import cli
from tarebook.cli.app import app
from tarebook.errors import TarebookError

# Each module of this package adds its commands to the app when imported.
for module in pkgutil.iter_modules(cli.__path__):
    import_module(f"{cli.__name__}.{module.name}")


def main() -> None:
    try:
        if keys_file := os.environ.get("TAREBOOK_KEYS_FILE"):
            from tarebook.shadow.scheduler import read_keys

            os.environ.update(read_keys(keys_file) | os.environ)
        app(prog_name="tarebook")
    except (TarebookError, OSError) as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: there is not enough memory for this. Use fewer symbols, days or variants.")
