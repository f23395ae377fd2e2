"""Estimating the saving on sessions that were recorded without the proxy."""
