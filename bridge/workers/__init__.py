"""Run one function over shards: in threads, in child processes or on a Dask cluster."""
