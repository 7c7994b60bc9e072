"""Runs the one engine on the workers of a Dask cluster."""
