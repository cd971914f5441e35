"""Mergeable sufficient statistics. Only `stats.provider` knows about datasets and Dask."""
