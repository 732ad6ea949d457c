import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from masksdm.common import MaskSDMError
from masksdm.model.training.splits import (
    compute_block_size,
    create_block_split,
    create_random_split,
)


@settings(max_examples=15)
@given(st.integers(0, 1000), st.floats(0.05, 40))
def test_blocks_are_never_divided_and_rare_species_occur_in_all_three_splits(seed, extent):
    rng = np.random.default_rng(seed)
    lon, lat = rng.uniform(0, extent, (2, 1500))
    block_size = compute_block_size(lon, lat, np.ones(1500, bool))
    blocks = np.floor(lon / block_size) * 1000 + np.floor(lat / block_size)
    presences = np.column_stack(
        [np.isin(blocks, rng.choice(np.unique(blocks), 4, replace=False)) for _ in range(10)]
    )
    labels = create_block_split(lon, lat, presences, block_size=block_size, seed=seed)
    assert block_size <= max(min(1, extent / 15), extent / 20)
    assert len(set(zip(blocks, labels, strict=True))) == len(set(blocks))
    assert all(len(set(labels[is_present])) == 3 for is_present in presences.T)
    np.testing.assert_allclose(np.bincount(labels) / 1500, [0.7, 0.15, 0.15], atol=0.02)


def test_the_block_size_uses_the_extent_across_the_antimeridian():
    lon = (np.linspace(179, 181, 101) + 180) % 360 - 180
    assert compute_block_size(lon, np.zeros(101), np.ones(101, bool)) == pytest.approx(
        0.1, abs=0.01
    )


@pytest.mark.parametrize(("cell_degrees", "expected"), [(0.01, 0.2), (0.2, 0.6), (2, 6)])
def test_blocks_span_at_least_three_cells(cell_degrees, expected):
    degrees = np.linspace(0, 4, 101)
    assert compute_block_size(degrees, degrees, np.ones(101, bool), cell_degrees) == expected


def test_blocks_hold_several_plots_of_a_coarse_lattice_without_a_stack():
    lon, lat = 3.0 * np.indices((20, 20)).reshape(2, -1)
    assert compute_block_size(lon, lat, np.ones(400, bool)) == 9


def test_plots_in_fewer_than_three_blocks_are_rejected():
    with pytest.raises(MaskSDMError, match="--split random"):
        create_block_split(np.zeros(9), np.zeros(9), np.ones((9, 1), bool), block_size=1, seed=0)


def test_a_random_split_has_the_proportions_70_15_15():
    assert np.bincount(create_random_split(200, seed=1)).tolist() == [140, 30, 30]
