"""Checks that input rasters hold the variables that their names state."""
