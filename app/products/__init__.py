"""Products: the quantities that can be computed for each point or cell. See `registry`."""
