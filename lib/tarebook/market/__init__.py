"""Prices as they traded, and the view through which a rule sees their past."""
