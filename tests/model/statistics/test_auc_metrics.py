import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from masksdm.model.dataset import TEST, TRAIN, VALIDATION, SurveyDataset
from masksdm.model.statistics.metrics import compute_auc
from masksdm.model.statistics.skill import find_scorable_species


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.integers(1, 3)), min_size=1))
def test_auc_matches_scikit_learn_with_ties_and_is_nan_without_both_classes(rows):
    scores, labels, weights = np.array(rows, dtype=float).T
    expected = np.nan
    if 0 < labels.mean() < 1:
        expected = roc_auc_score(labels, scores, sample_weight=np.where(labels, 1, weights))
    np.testing.assert_allclose(compute_auc(scores, labels > 0, weights), expected)


def test_scorable_species_occur_in_all_splits():
    presences = np.array(
        [
            [0, 0, 1, 0, 1, 0],  # No training presence.
            [1, 0, 1, 0, 1, 0],
            [1, 0, 0, 0, 1, 0],  # No validation presence.
            [1, 0, 1, 0, 1, 1],  # No test absence.
        ],
        dtype=bool,
    ).T
    labels = np.repeat([TRAIN, VALIDATION, TEST], 2)
    dataset = SurveyDataset(
        np.zeros((6, 1)), presences, labels, np.zeros((6, 2)), np.zeros(6, bool)
    )
    assert find_scorable_species(dataset) == [1]
