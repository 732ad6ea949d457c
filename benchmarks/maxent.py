"""The baseline for presence-only records: elapid's Maxent."""

import warnings

import numpy as np

# The number of records from which the original Maxent uses each class of features.
MIN_RECORD_COUNTS = {"linear": 0, "quadratic": 10, "hinge": 15, "product": 80}


def select_feature_types(record_count):
    """Return the classes of features that the original Maxent uses for `record_count` records."""
    return [name for name, count in MIN_RECORD_COUNTS.items() if record_count >= count]


def predict_maxent(presences, background, values, **options):
    """Fit one species, and return its scores for `values`. A missing value takes the mean."""
    import elapid

    rows = np.vstack([presences, background]).astype(float)
    means = np.nanmean(rows, axis=0)
    rows, values = (np.where(np.isnan(array), means, array) for array in (rows, values))
    distinct_values, inverse = np.unique(values, axis=0, return_inverse=True)
    with warnings.catch_warnings(action="ignore"):
        model = elapid.MaxentModel(n_cpus=1, random_state=0, **options)
        model.fit(rows, (np.arange(len(rows)) < len(presences)).astype(int))
        return model.predict(distinct_values).ravel()[inverse]
