"""The rows in shards on a Dask cluster."""
