"""Detection of climate layers that contradict each other, which indicates mislabelled files."""

import random
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

from masksdm.common import MaskSDMError
from masksdm.rasters.catalogue import CATALOGUE, find_catalogue_entry
from masksdm.rasters.grid import Grid
from masksdm.rasters.sources.source import Source
from masksdm.rasters.stack import open_layer_file

# By definition, each bioclimatic variable in one of these sequences is at most the next one.
ASCENDING_SEQUENCES = (
    (6, 11, 8, 10, 5),
    (11, 9, 10),
    (11, 1, 10),
    (6, 1, 5),
    (2, 7),
    (14, 13, 16, 12),
    (14, 17, 18, 16),
    (17, 19, 16),
)
ORDERED_PAIRS = sorted(
    {
        (f"bio_{smaller}", f"bio_{larger}")
        for sequence in ASCENDING_SEQUENCES
        for smaller, larger in combinations(sequence, 2)
    }
)
# Rounding and resampling may reverse a pair by these tolerances, and in a few cells by more.
ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE, MAX_REVERSED_FRACTION = 1.5, 0.05, 0.1
MAX_SAMPLED_TILES = 32


def check_climate_consistency(sources: Sequence[Source], directory: Path, grid: Grid) -> None:
    """Raise `MaskSDMError` if aligned layers violate `ORDERED_PAIRS` in a sample of the tiles.

    `directory` contains the layers that were aligned from `sources` to `grid`.
    """
    sources_by_name = {
        source.variable.name: source for source in sources if find_catalogue_entry(source.variable)
    }
    pairs = [pair for pair in ORDERED_PAIRS if sources_by_name.keys() >= {*pair}]
    tiles = list(grid.iterate_tiles())
    tiles, values = random.Random(0).sample(tiles, min(len(tiles), MAX_SAMPLED_TILES)), {}
    for name in {name for pair in pairs for name in pair}:
        with open_layer_file(directory, name) as dataset:
            values[name] = np.concatenate([dataset.read(1, window=tile).ravel() for tile in tiles])
    for smaller, larger in pairs:
        excess = values[smaller] - values[larger] - RELATIVE_TOLERANCE * np.abs(values[larger])
        reversed_fraction = (excess > ABSOLUTE_TOLERANCE).sum() / max(1, np.isfinite(excess).sum())
        if reversed_fraction > MAX_REVERSED_FRACTION:
            raise MaskSDMError(
                f"{sources_by_name[smaller].label} ({CATALOGUE[smaller].title}) is above "
                f"{sources_by_name[larger].label} ({CATALOGUE[larger].title}) in "
                f"{reversed_fraction:.0%} of the cells, which is impossible by definition. The "
                "files are mislabelled, or differ in units or period. Check them, and set "
                'name = "..." or scale for each in a recipe.'
            )
