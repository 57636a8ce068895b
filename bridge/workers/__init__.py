"""Run one function over shards, on this machine or on a Dask cluster."""
