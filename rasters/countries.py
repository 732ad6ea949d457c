"""Country borders, from Natural Earth 4.1 at 1:50 million, which is in the public domain.

The packaged file has each country's name and polygons, rounded to 0.01 degrees.
"""

import gzip
import json
from functools import cache
from importlib.resources import files

import numpy as np
import shapely

from masksdm.rasters.grid import Coordinates, Indices

# The coastline is generalised, so a point this near to a country may be on its land.
MAX_COAST_DEGREES = 0.25


@cache
def load_countries() -> tuple[list[str], shapely.STRtree]:
    """Return each country's name, and an index of their geometries in the same order."""
    data = gzip.decompress((files(__package__) / "countries.geojson.gz").read_bytes())
    features = json.loads(data)["features"]
    geometries = [shapely.geometry.shape(feature["geometry"]) for feature in features]
    shapely.prepare(geometries)
    return [feature["properties"]["name"] for feature in features], shapely.STRtree(geometries)


def locate_countries(lon: Coordinates, lat: Coordinates) -> Indices:
    """Return the index in `load_countries` of each point's country, or -1 if it is near none."""
    tree, points = load_countries()[1], np.asarray(shapely.points(lon, lat))
    indices = np.full(len(lon), -1)
    for distance in 0, MAX_COAST_DEGREES / 5, MAX_COAST_DEGREES:
        remaining = np.flatnonzero(indices < 0)
        # Querying with the countries, which are prepared, is many times faster than with points.
        query = shapely.STRtree(points[remaining]).query
        countries, rows = (
            query(tree.geometries, "dwithin", distance)
            if distance
            else query(tree.geometries, "intersects")
        )
        indices[remaining[rows]] = countries
    return indices
