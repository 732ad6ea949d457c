"""User input: tables, points, polygons and downloads of public data."""
