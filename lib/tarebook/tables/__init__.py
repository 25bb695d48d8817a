"""Dates and numbers out of tables that are already in memory."""
