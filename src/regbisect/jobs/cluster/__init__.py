"""Builds and rounds on the workers of a Dask cluster. The journal stays with the user."""
