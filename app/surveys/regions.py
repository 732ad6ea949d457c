"""The region that background points are sampled from, and the sampling."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray

from masksdm.app.inputs.points import Points
from masksdm.app.inputs.polygons import read_polygon
from masksdm.app.progress import MessageCallback
from masksdm.app.surveys.borders import create_sampled_country_test
from masksdm.common import format_name_list
from masksdm.model.dataset import has_target_group
from masksdm.rasters.geodesy import KM_PER_DEGREE, convert_to_cartesian, create_proximity_test
from masksdm.rasters.grid import BBox, Coordinates, Grid, iterate_tiles
from masksdm.rasters.stack import Stack

BACKGROUND_COUNT = 10_000
MIN_BUFFER_CELLS, DISTANT_KM = 5, 200
# Each is a multiple of the radius that holds 95% of the sites, and an upper limit in km.
NARROW_BUFFER, WIDE_BUFFER = (0.5, 200), (3, 2000)
# A site is stray beyond this multiple of the radius that holds this fraction of the sites.
STRAY_FACTOR, CORE_FRACTION = 5, 0.85
STRAY_BUFFER_KM = 100


@dataclass(frozen=True)
class Region:
    """An area to sample background points from.

    Attributes:
        description: A phrase for messages, such as "inside area.geojson".
        bbox: A bounding box that encloses the region.
        contains: Returns whether each pair of longitude and latitude is in the region.
    """

    description: str
    bbox: BBox
    contains: Callable[[Coordinates, Coordinates], NDArray[np.bool_]]


def create_default_region(
    sites: Points,
    records: Points,
    presences: NDArray[np.bool_],
    grid: Grid,
    on_message: MessageCallback,
) -> Region:
    """Return the land near the sites, in the countries where records could have been made.

    Many sites of several species outline the sampled area, and a narrow buffer is enough. Those of
    a single species outline only its range, so the buffer must reach unsuitable land too.

    Args:
        sites: The centre of each cell with a record.
        records: The exact location of one record in each of those cells.
        presences: Shape (site_count, species_count).
        grid: The stack's grid. The buffer is at least `MIN_BUFFER_CELLS` of its cells.
        on_message: Receives a warning about stray records.
    """
    positions = convert_to_cartesian(sites.lon, sites.lat)
    distances_km = np.linalg.norm(positions - np.median(positions, axis=0), axis=1)
    is_group = has_target_group(presences)
    factor, max_km = NARROW_BUFFER if is_group else WIDE_BUFFER
    # One stray record would otherwise bring in a wide buffer of land that nobody sampled.
    core_km = np.quantile(distances_km, CORE_FRACTION, method="higher")
    is_stray = (distances_km > max(STRAY_FACTOR * core_km, DISTANT_KM)) & (not is_group)
    if is_stray.any():
        locations = (
            f"({x:.4g}, {y:.4g})"
            for x, y in zip(records.lon[is_stray], records.lat[is_stray], strict=True)
        )
        on_message(
            f"Warning: {is_stray.sum():,} cell(s) with records are far from all the others, at the "
            f"longitude and latitude {format_name_list(locations, limit=5)}. They count as "
            "presences, so remove those records if they are errors."
        )
    radius_km = np.quantile(distances_km[~is_stray], 0.95)
    min_km = MIN_BUFFER_CELLS * KM_PER_DEGREE * grid.cell_degrees
    buffer_km = float(f"{max(min(factor * radius_km, max_km), min_km):.2g}")
    core = np.flatnonzero(~is_stray)
    region = _create_sampled_region(sites.select_rows(core), records.select_rows(core), buffer_km)
    if not is_stray.any():
        return region
    # A presence without any background nearby would make its conditions look ideal.
    stray_km = float(f"{max(min(buffer_km, STRAY_BUFFER_KM), min_km):.2g}")
    is_near_stray = create_proximity_test(sites.lon[is_stray], sites.lat[is_stray], stray_km)
    return Region(
        f"{region.description}, or within {stray_km:,g} km of a stray record",
        create_buffer_region(sites.lon, sites.lat, buffer_km).bbox,
        lambda lon, lat: region.contains(lon, lat) | is_near_stray(lon, lat),
    )


def _create_sampled_region(sites: Points, records: Points, buffer_km: float) -> Region:
    region = create_buffer_region(sites.lon, sites.lat, buffer_km)
    if not (restriction := create_sampled_country_test(records.lon, records.lat, buffer_km)):
        return region
    is_in_country, description = restriction
    # A cell on a border may have its record in the country and its centre outside.
    is_site = create_proximity_test(sites.lon, sites.lat, distance_km=1e-3)

    def contains(lon: Coordinates, lat: Coordinates) -> NDArray[np.bool_]:
        mask = region.contains(lon, lat)
        mask[mask] = is_in_country(lon[mask], lat[mask]) | is_site(lon[mask], lat[mask])
        return mask

    return Region(f"{region.description} and {description}", region.bbox, contains)


def create_buffer_region(lon: Coordinates, lat: Coordinates, buffer_km: float) -> Region:
    """Return the region within `buffer_km` of any of the sites at `lon` and `lat`."""
    lat_margin = buffer_km / KM_PER_DEGREE
    south, north = max(lat.min() - lat_margin, -90), min(lat.max() + lat_margin, 90)
    lon_margin = lat_margin / math.cos(math.radians(max(-south, north)))
    west, east = lon.min() - lon_margin, lon.max() + lon_margin
    crosses_antimeridian = west < -180 or east > 180
    return Region(
        f"within {buffer_km:,g} km of a record",
        BBox(-180, south, 180, north) if crosses_antimeridian else BBox(west, south, east, north),
        create_proximity_test(lon, lat, buffer_km),
    )


def read_polygon_region(path: Path) -> Region:
    """Return the region inside the polygon file at `path`."""
    polygon = read_polygon(path)
    shapely.prepare(polygon)
    return Region(
        f"inside {path.name}",
        BBox(*shapely.bounds(polygon).tolist()),
        lambda lon, lat: shapely.intersects_xy(polygon, lon, lat),
    )


def is_mostly_distant(points: Points, sites: Points) -> bool:
    """Return whether most of `points` are farther than `DISTANT_KM` from all of `sites`."""
    is_near = create_proximity_test(sites.lon, sites.lat, DISTANT_KM)(points.lon, points.lat)
    return bool(is_near.mean() < 0.5)


def sample_land_cells(
    stack: Stack, region: Region, count: int = BACKGROUND_COUNT
) -> tuple[Coordinates, Coordinates]:
    """Return the centres of up to `count` land cells in `region`, weighted by area.

    This is weighted reservoir sampling (Efraimidis and Spirakis, 2006): each cell receives a
    random key, and the smallest keys are selected. Only one tile is in memory at a time.
    """
    rng, grid = np.random.default_rng(0), stack.grid
    reservoir, max_key = np.empty((3, 0)), math.inf  # The rows are key, longitude and latitude.
    for tile in iterate_tiles(grid.get_window(region.bbox)):
        rows, columns = np.nonzero(stack.read_land_mask(tile))
        keys = rng.exponential(size=len(rows))
        is_candidate = keys < max_key  # Dividing by the relative area can only increase a key.
        lon, lat = grid.get_cell_centres(
            rows[is_candidate] + tile.row_off, columns[is_candidate] + tile.col_off
        )
        relative_area = np.cos(np.radians(lat)) if grid.crs.is_geographic else 1
        cells = np.array([keys[is_candidate] / relative_area, lon, lat])[:, np.isfinite(lon + lat)]
        reservoir = np.hstack([reservoir, cells[:, region.contains(cells[1], cells[2])]])
        if reservoir.shape[1] > count:
            reservoir = reservoir[:, np.argsort(reservoir[0])[:count]]
            max_key = reservoir[0, -1]
    return reservoir[1], reservoir[2]
