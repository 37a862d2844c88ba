"""Where encrypted probes are multiplied with templates: in worker processes, or on a Dask cluster."""
