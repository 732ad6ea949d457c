"""Resampling of input rasters onto one grid, as a stack."""
