import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from masksdm.model.dataset import FIRST_FOLD, TRAIN
from masksdm.model.training.folds import convert_folds_to_labels, create_folds


@given(st.integers(0, 1000), st.integers(2, 6), st.integers(1, 4))
def test_blocks_stay_whole_and_every_network_trains_on_every_species(seed, fold_count, species):
    rng = np.random.default_rng(seed)
    blocks = np.unique(rng.integers(0, 40, 400), return_inverse=True)[1]
    presences = rng.random((400, species)) < rng.choice([0.005, 0.05, 0.5], species)
    presences[:6, 0], presences[0], blocks[:6] = True, True, range(6)
    folds = create_folds(blocks, presences, fold_count, seed=seed)
    assert len(set(zip(blocks, folds, strict=True))) == len(set(blocks))
    labels = convert_folds_to_labels(folds, presences)
    for fold in range(fold_count):
        assert presences[folds == fold].any()
        assert presences[labels != FIRST_FOLD + fold].any(axis=0).all()


def test_presences_and_plots_are_spread_evenly_over_the_folds():
    blocks = np.arange(1000) // 10
    presences = np.column_stack([blocks < 10, blocks >= 95])
    folds = create_folds(blocks, presences, 5, seed=0)
    assert np.bincount(folds).tolist() == [200] * 5
    assert [np.bincount(folds[column]).tolist() for column in presences.T] == [[20] * 5, [10] * 5]


def test_a_species_in_one_fold_is_never_held_out():
    presences = np.array([[1, 1], [0, 1], [0, 1], [0, 0]], bool)
    labels = convert_folds_to_labels(np.array([0, 0, 1, 1]), presences)
    assert labels.tolist() == [TRAIN, FIRST_FOLD, FIRST_FOLD + 1, FIRST_FOLD + 1]
