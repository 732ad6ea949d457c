"""The countries in which a set of records could have been made.

Records often stop at a border because they were collected or downloaded by country. Background
points beyond that border would teach the model that suitable land there is unsuitable.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from pyproj import Geod

from masksdm.common import format_name_list
from masksdm.rasters.countries import load_countries, locate_countries
from masksdm.rasters.grid import Coordinates

NEIGHBOURHOOD_KM, NEIGHBOUR_COUNT = 100, 10_000
# A country is unsampled if it should have this many records, and has under this fraction of them.
MIN_EXPECTED_COUNT, MAX_OBSERVED_FRACTION = 2, 0.25

CountryTest = Callable[[Coordinates, Coordinates], NDArray[np.bool_]]


def create_sampled_country_test(
    lon: Coordinates, lat: Coordinates, max_distance_km: float
) -> tuple[CountryTest, str] | None:
    """Return a test of whether points are in a sampled country, and a phrase that describes it.

    A country is unsampled if the records at `lon` and `lat` approach its border and hardly cross
    it. If the other records are in one country, so is every other country. None means that all
    countries are sampled.
    """
    names, _ = load_countries()
    observed = _count_by_country(locate_countries(lon, lat))
    # The expected counts are those of records that are displaced at random, to other land.
    rng, rows = np.random.default_rng(0), np.resize(np.arange(len(lon)), NEIGHBOUR_COUNT)
    rows = rng.permutation(len(lon))[rows]
    metres = 1000 * min(NEIGHBOURHOOD_KM, max_distance_km) * np.sqrt(rng.random(len(rows)))
    displaced = Geod(ellps="WGS84").fwd(
        lon[rows], lat[rows], rng.uniform(0, 360, len(rows)), metres
    )
    counts = _count_by_country(locate_countries(*displaced[:2]))
    expected = counts * observed.sum() / max(counts.sum(), 1)

    unsampled = (expected >= MIN_EXPECTED_COUNT) & (observed < MAX_OBSERVED_FRACTION * expected)
    if len(recorded := np.flatnonzero((observed > 0) & ~unsampled)) == 1:
        return lambda *points: locate_countries(*points) == recorded[0], f"in {names[recorded[0]]}"
    if len(excluded := np.flatnonzero(unsampled)):
        return (
            lambda *points: ~np.isin(locate_countries(*points), excluded),
            f"not in {format_name_list([names[index] for index in excluded], limit=10)}",
        )
    return None


def _count_by_country(indices: NDArray[np.intp]) -> NDArray[np.intp]:
    return np.bincount(indices[indices >= 0], minlength=len(load_countries()[0]))
