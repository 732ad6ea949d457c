"""Measure how skill falls with the distance outside the training range, on validation plots.

Each run trains a small ResNet without one end of a gradient, and scores the validation plots of
that end. A reference network, which trained on the whole gradient, scores the same plots.
"""

import argparse
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import torch

from masksdm.app.inference.features import FeatureSource
from masksdm.app.progress import ignore_message
from masksdm.app.surveys.options import SurveyOptions
from masksdm.app.training.prepare import prepare_training_data
from masksdm.common import LOCATION
from masksdm.model.dataset import TRAIN, VALIDATION
from masksdm.model.inference.backend import get_backend
from masksdm.model.inference.engine import Engine
from masksdm.model.statistics.calibration import compute_probabilities, fit_logistic
from masksdm.model.statistics.metrics import compute_auc
from masksdm.model.training.settings import FULL_SIZE_SETTINGS
from masksdm.model.training.trainer import create_network, train_without_validation
from masksdm.rasters.stack import Stack
from measurement import print_table_header, print_table_row

GRADIENTS = "bio_1", "bio_4", "bio_12", *LOCATION
WITHHELD_FRACTIONS = 0.3, 0.6
# Distances beyond the central range, from percentile 1 to 99, as fractions of its width.
BIN_EDGES = -np.inf, 0, 0.1, 0.25, 0.5, 0.75, 1, np.inf
MIN_TRAINING_PRESENCES, MIN_BIN_PRESENCES, MIN_BIN_PLOTS = 20, 5, 30
RESNET = FULL_SIZE_SETTINGS["resnet"]
SETTINGS = replace(
    RESNET,
    architecture=replace(RESNET.architecture, block_count=2, token_size=64, hidden_size=64),
    batch_size=256,
    step_count=400,
)


def train_and_predict(variables, training, calibration_plots, values):
    """Return probabilities (row_count, species_count) for `values`, from a new network."""
    backend, generator = get_backend("cpu"), torch.Generator().manual_seed(0)
    network = train_without_validation(
        create_network(training, variables, SETTINGS.architecture, generator),
        training,
        variables=variables,
        settings=SETTINGS,
        generator=generator,
        backend=backend,
    )
    engine, columns = Engine([network], backend), range(len(variables))
    scores = engine.predict(calibration_plots.values, columns)
    fits = map(fit_logistic, scores.T, calibration_plots.presences.T, training.presences.mean(0))
    slopes, intercepts = torch.from_numpy(np.array([*fits], dtype=np.float32)).T
    scores = torch.from_numpy(engine.predict(values, columns))
    return compute_probabilities(scores, slopes, intercepts).numpy()


def iterate_runs(data):
    """Yield the training plots, the withheld plots, and the two networks' probabilities there."""
    variables, names = data.variables, [variable.name for variable in data.variables]
    training, validation = map(data.dataset.select_split, (TRAIN, VALIDATION))
    reference = train_and_predict(variables, training, validation, validation.values)
    for name, sign, fraction in product(GRADIENTS, (1, -1), WITHHELD_FRACTIONS):
        column = names.index(name)
        limit = np.nanquantile(sign * training.values[:, column], fraction)
        kept = training.select_rows(sign * training.values[:, column] >= limit)
        is_withheld = sign * validation.values[:, column] < limit
        is_learnable = kept.presences.sum(axis=0) >= MIN_TRAINING_PRESENCES
        kept, inside, withheld = (
            replace(plots, presences=plots.presences[:, is_learnable])
            for plots in (kept, *map(validation.select_rows, (~is_withheld, is_withheld)))
        )
        probabilities = train_and_predict(variables, kept, inside, withheld.values)
        yield kept, withheld, probabilities, reference[np.ix_(is_withheld, is_learnable)]


def compute_distances(training_values, values):
    """Return how far each value lies beyond its variable's central range, in widths of it."""
    lows, highs = np.nanpercentile(training_values, [1, 99], axis=0)
    return np.nan_to_num(np.maximum(lows - values, values - highs) / (highs - lows), nan=-1)


def compute_skill(run, row_mask):
    """Return the AUC and the Brier skill of the run's network and of the reference, on some plots.

    Brier skill is relative to each species' prevalence in the run's training plots.
    """
    training, withheld, *predictions = run
    presences = withheld.presences[row_mask]
    counts, weights = presences.sum(axis=0), np.ones(len(presences))
    species = np.flatnonzero(np.minimum(counts, len(presences) - counts) >= MIN_BIN_PRESENCES)
    baseline_error = np.square(training.presences.mean(axis=0) - presences).sum()
    aucs = [
        np.mean([compute_auc(p[row_mask, i], presences[:, i], weights) for i in species] or np.nan)
        for p in predictions
    ]
    errors = [np.square(p[row_mask] - presences).sum() for p in predictions]
    return *aucs, *(1 - error / baseline_error for error in errors)


def print_skill_table(title, runs, distances_by_run):
    """Print the mean skill over the runs for each bin of distances. NaN omits a plot."""
    columns = "AUC", "Reference AUC", "Brier skill", "Reference Brier skill"
    print_table_header(title, "Distance", "Runs", "Plots", *columns)
    for low, high in pairwise(BIN_EDGES):
        masks = [(distances > low) & (distances <= high) for distances in distances_by_run]
        if bins := [(r, m) for r, m in zip(runs, masks, strict=True) if m.sum() >= MIN_BIN_PLOTS]:
            skills = np.nanmean([compute_skill(*entry) for entry in bins], axis=0)
            print_table_row(
                f"{low:g} to {high:g}" if high else "inside",
                str(len(bins)),
                f"{sum(mask.sum() for _, mask in bins):,}",
                *(f"{skill:.2f}" for skill in skills),
            )


def load_data(plots, occurrences, stack):
    """Return the surveys with the splits of the column `split`."""
    options = SurveyOptions(
        plots=plots, occurrences=occurrences, split_column="split", min_presences=100
    )
    source = FeatureSource(Stack(stack))
    return prepare_training_data(options, source, seed=0, on_message=ignore_message)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "plots", "occurrences", "stack":
        parser.add_argument(f"--{name}", type=Path, required=True)
    data = load_data(**vars(parser.parse_args()))
    runs = [*iterate_runs(data)]
    is_location = np.isin([variable.name for variable in data.variables], LOCATION)
    distances = [compute_distances(run[0].values, run[1].values) for run in runs]
    layer_distances = [values[:, ~is_location].max(axis=1) for values in distances]
    print_skill_table("By the farthest layer", runs, layer_distances)
    location_distances = [
        np.where(layers <= 0.25, values[:, is_location].max(axis=1), np.nan)
        for values, layers in zip(distances, layer_distances, strict=True)
    ]
    print_skill_table("By coordinates, where all layers are within 25%", runs, location_distances)


if __name__ == "__main__":
    main()
