"""Zonal statistics: the areas of a range or of its change, summed over the tiles of a map."""
