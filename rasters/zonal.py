"""The overlap between polygons and the cells of a grid."""

import numpy as np
import shapely

from masksdm.rasters.grid import Float64Array, Grid, Indices

# The number of sample points along each axis of a polygon's bounding box.
LATTICE_SIZE = 50
# A smaller overlap is the rounding error of an edge that lies on a cell border.
MIN_COVERAGE_FRACTION = 1e-10


def compute_coverage_fractions(
    grid: Grid, rows: Indices, columns: Indices, geometry: shapely.Geometry
) -> Float64Array:
    """Return the fraction of each cell (`rows[i]`, `columns[i]`) that lies inside `geometry`.

    `geometry` is in longitude and latitude. Several threads may pass the same geometry.
    """
    centres = np.stack(grid.get_cell_centres(rows, columns), axis=-1)[:, None]
    row_offsets, column_offsets = np.array([[-0.5, -0.5, 0.5, 0.5], [-0.5, 0.5, 0.5, -0.5]])
    corners = np.stack(
        grid.get_cell_centres(rows[:, None] + row_offsets, columns[:, None] + column_offsets),
        axis=-1,
    )
    with np.errstate(invalid="ignore"):
        # Corners are offsets from the centre, so that no cell wraps around the globe.
        corner_offsets = (corners - centres + 180) % 360 - 180
    outlines = shapely.linestrings(np.nan_to_num(centres + np.nan_to_num(corner_offsets)))
    cells = np.asarray(shapely.convex_hull(outlines))
    # A prepared geometry is not thread-safe, so each call prepares a copy.
    zone = shapely.from_wkb(shapely.to_wkb(geometry))
    shapely.prepare(zone)
    fractions: Float64Array = shapely.contains(zone, cells).astype(float)
    is_partial = (fractions == 0) & shapely.intersects(zone, cells) & (shapely.area(cells) > 0)
    overlap_areas = shapely.area(shapely.intersection(zone, cells[is_partial]))
    fractions[is_partial] = overlap_areas / shapely.area(cells[is_partial])
    return np.where(fractions > MIN_COVERAGE_FRACTION, fractions, 0)


def estimate_off_grid_fraction(grid: Grid, geometry: shapely.Geometry) -> float:
    """Estimate the fraction of `geometry` outside `grid`, from a lattice of points in each part."""
    off_grid_area, steps = 0.0, (np.arange(LATTICE_SIZE) + 0.5) / LATTICE_SIZE
    for part in shapely.get_parts(geometry):
        west, south, east, north = part.bounds
        lon, lat = np.meshgrid(west + (east - west) * steps, south + (north - south) * steps)
        is_inside = shapely.contains_xy(part, lon, lat)
        off_grid_count = (grid.locate_cells(lon, lat)[0] < 0)[is_inside].sum()
        off_grid_area += part.area * off_grid_count / max(1, is_inside.sum())
    return off_grid_area / float(shapely.area(geometry))
