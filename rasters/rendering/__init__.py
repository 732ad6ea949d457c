"""Rendering of map values as web tile images."""
