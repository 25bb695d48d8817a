"""Run notebooks, and publish them as pages."""
