"""Where probes are compared with templates: on this machine, or on a Dask cluster."""
