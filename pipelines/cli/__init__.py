"""The `mbrl` command: thin layers over the functions of `pipelines`."""
