"""Dask workers, as local processes or as batch jobs."""
