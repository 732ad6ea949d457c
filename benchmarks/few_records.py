"""Measure default models of one species from a few presence records, beside elapid's Maxent.

The records are drawn from a survey's training plots, and the models are scored on its surveyed
validation or test plots. Each is trained with several seeds, to compare the areas of its ranges.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from add_species import BACKGROUND_COUNT, Experiment
from masksdm.app.inference.features import FeatureSource
from masksdm.app.inference.resources import ResourceRegistry
from masksdm.app.inference.scorer import Scorer
from masksdm.app.prediction.request import AreaRequest
from masksdm.app.prediction.zonal.summary import compute_summary
from masksdm.app.surveys.options import SurveyOptions
from masksdm.app.surveys.regions import Region, sample_land_cells
from masksdm.app.training.train import train_model
from masksdm.common import MaskSDMError
from masksdm.model.checkpoint import Model
from masksdm.model.training.sizing import NetworkOptions
from maxent import predict_maxent, select_feature_types
from measurement import print_table_header, print_table_row

RECORD_COUNTS = 10, 30, 100
METHODS = "MaskSDM", "Maxent, the same background", "Maxent, background from the whole stack"


def train_and_summarise(records_path, stack, model_path, seed):
    """Return the default model, and its range's area in km2, or NaN if it has no range."""
    options, settings = SurveyOptions(occurrences=records_path), NetworkOptions(seed=seed)
    train_model(options, FeatureSource(stack), model_path, settings, overwrite=True)
    model = Model(model_path)
    request = AreaRequest(species=[model.card.species[0].name])
    try:
        [result] = compute_summary(request, ResourceRegistry([model], [stack])).results
    except MaskSDMError:
        return model, np.nan
    return model, result.suitable.km2


def measure_species(experiment, records, split, seed_count):
    """Return the AUC of each of `METHODS`, and the area for each seed."""
    stack, directory = experiment.stack, experiment.directory
    records.to_csv(records_path := directory / "species.csv", index=False)
    models, areas = zip(
        *(
            train_and_summarise(records_path, stack, directory / "model", seed)
            for seed in range(seed_count)
        ),
        strict=True,
    )
    names, plot_ids = list(models[0].variables), experiment.get_plot_ids(split)
    values = experiment.values.loc[plot_ids, names].to_numpy(np.float32)
    occurrences = experiment.occurrences
    is_present = plot_ids.isin(occurrences.plot_id[occurrences.species.isin(records.species)])
    aucs = [
        np.mean([roc_auc_score(is_present, Scorer(m, [0], names).predict(values)) for m in models])
    ]
    held_out = models[0].held_out
    anywhere = Region("anywhere", stack.grid.bbox, lambda lon, lat: np.ones(len(lon), bool))
    for background in (
        held_out.values[held_out.is_background],
        stack.sample_points(names, *sample_land_cells(stack, anywhere)).values,
    ):
        scores = predict_maxent(
            held_out.values[~held_out.is_background],
            np.random.default_rng(0).permutation(background)[:BACKGROUND_COUNT],
            values,
            feature_types=select_feature_types(len(records)),
        )
        aucs.append(roc_auc_score(is_present, scores))
    return aucs, areas


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of plots.csv and occurrences.csv")
    parser.add_argument("--stack", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True, help="caches the results")
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()

    experiment, columns = Experiment(arguments.data, arguments.stack, arguments.out), []
    for record_count in RECORD_COUNTS:
        results = []
        for species, records in experiment.draw_records(record_count, 0).groupby("species"):
            path = arguments.out / f"{species}-{record_count}-{arguments.split}.json"
            if not path.exists():
                result = measure_species(experiment, records, arguments.split, arguments.seeds)
                path.write_text(json.dumps(result))
            results.append(json.loads(path.read_text()))
        aucs, areas = map(np.array, zip(*results, strict=True))
        ratios = areas.max(axis=1) / areas.min(axis=1)
        columns.append(
            [f"{auc:.3f}" for auc in aucs.mean(axis=0)]
            + [f"{np.nanmedian(ratios):.2f}", f"{np.nanmax(ratios):.2f}"]
            + [f"{(ratios > 1.5).sum()}", f"{np.isnan(ratios).sum()}"]
        )
    print_table_header(f"On the {arguments.split} plots", "Records", *map(str, RECORD_COUNTS))
    labels = [f"Mean AUC: {method}" for method in METHODS]
    labels += [f"Largest range over smallest: {name}" for name in ("median", "maximum")]
    labels += ["Species with a ratio over 1.5", "Species without a range for some seed"]
    for row in zip(labels, *columns, strict=True):
        print_table_row(*row)


if __name__ == "__main__":
    main()
