"""Grids, the variable catalogue, stack alignment and reading, and map encoding."""
