"""Distances and cell areas on the Earth's surface, independent of the map projection."""

import math
from collections.abc import Callable

import numpy as np
from pyproj import Transformer
from scipy.spatial import KDTree

from masksdm.rasters.grid import BoolArray, Coordinates, Float64Array, Grid, Indices, apply_affine

EARTH_RADIUS_KM = 6371
KM_PER_DEGREE = math.radians(EARTH_RADIUS_KM)
# A cell's sides are measured over this fraction of their length, around the centre, because its
# corners may lie outside the projection's domain or across its seam.
MEASURED_SIDE_FRACTION = 0.1


def convert_to_cartesian(lon: Coordinates, lat: Coordinates) -> Float64Array:
    """Return geocentric (x, y, z) coordinates in km on a sphere, shape (point_count, 3).

    Euclidean distances between the results are continuous at the antimeridian and the poles.
    """
    lon, lat = np.radians(lon), np.radians(lat)
    directions = np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)
    return np.column_stack([EARTH_RADIUS_KM * direction for direction in directions])


def create_proximity_test(
    lon: Coordinates, lat: Coordinates, distance_km: float
) -> Callable[[Coordinates, Coordinates], BoolArray]:
    """Return a function that tests which query points are near any of the points (`lon`, `lat`).

    The function takes longitudes and latitudes. It returns True for each query point whose
    great-circle distance to the nearest point is less than `distance_km`.
    """
    tree = KDTree(convert_to_cartesian(lon, lat))
    chord_km = 2 * EARTH_RADIUS_KM * math.sin(distance_km / EARTH_RADIUS_KM / 2)
    return lambda query_lon, query_lat: np.isfinite(
        tree.query(convert_to_cartesian(query_lon, query_lat), distance_upper_bound=chord_km)[0]
    )


def compute_cell_areas(grid: Grid, rows: Indices, columns: Indices) -> Float64Array:
    """Return the area of each cell (`rows[i]`, `columns[i]`) in km² on the WGS 84 ellipsoid.

    A cell outside the projection's domain has the area 0.
    """
    is_constant_per_row = grid.crs.is_geographic
    if is_constant_per_row:
        rows, unique_row_indices = np.unique(rows, return_inverse=True)
        columns = np.zeros_like(rows)
    to_geocentric = Transformer.from_crs(grid.crs.to_wkt(), "EPSG:4978", always_xy=True)

    def get_position(row_sign: int, column_sign: int) -> Float64Array:
        offset = MEASURED_SIDE_FRACTION / 2
        x, y = apply_affine(
            grid.transform, columns + 0.5 + column_sign * offset, rows + 0.5 + row_sign * offset
        )
        return np.column_stack(to_geocentric.transform(x, y, np.zeros(len(x))))

    with np.errstate(invalid="ignore"):
        normals = np.cross(
            get_position(0, 1) - get_position(0, -1), get_position(1, 0) - get_position(-1, 0)
        )
    areas: Float64Array = np.nan_to_num(
        np.linalg.norm(normals, axis=1) / (1000 * MEASURED_SIDE_FRACTION) ** 2, nan=0, posinf=0
    )
    return areas[unique_row_indices] if is_constant_per_row else areas
