"""Python imports this at start-up when a fixture has put its folder on PYTHONPATH."""

import stand_in_hooks

stand_in_hooks.install(setattr)
