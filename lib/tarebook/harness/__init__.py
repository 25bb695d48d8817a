"""Backtests, sweeps and the statistics that judge them."""
