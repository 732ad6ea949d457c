"""A synthetic dataset, for trying the service without downloading data."""
