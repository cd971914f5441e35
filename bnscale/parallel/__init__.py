"""Running tasks on Dask: the only code that imports `distributed`."""
