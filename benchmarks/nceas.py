"""Measure presence-only skill on the NCEAS benchmark (Elith et al., 2020), beside elapid's Maxent.

Models are trained on presence records and background points, and scored on independent surveys.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from masksdm.app.inference.features import FeatureSource
from masksdm.app.inference.scorer import Scorer, find_species_indices
from masksdm.app.surveys.options import SurveyOptions
from masksdm.app.training.train import train_model
from masksdm.model.checkpoint import Model
from masksdm.model.training.sizing import NetworkOptions
from maxent import predict_maxent
from measurement import print_table_header, print_table_row

# Each dataset's region code, species group and coordinate CRS.
DATASETS = {
    "AWT birds": ("AWT", "bird", "EPSG:28355"),
    "AWT plants": ("AWT", "plant", "EPSG:28355"),
    "SA": ("SA", "plant", "EPSG:4326"),
    "SWI": ("SWI", "tree", "EPSG:21781"),
}
NON_VARIABLE_COLUMNS = ("siteid", "spid", "x", "y", "occ", "group")
# Maxent's default number of background points.
MAX_BACKGROUND_COUNT = 10_000


class Dataset:
    """One of `DATASETS`. Its predictions are one array of the test sites' scores per species."""

    def __init__(self, data_directory, name, output_directory):
        region, group, self.crs = DATASETS[name]
        suffix = f"_{group}" if region == "AWT" else ""
        records = pd.read_csv(data_directory / f"{region}train_po.csv")
        self.records = records[records.group == group]
        self.background_path = data_directory / f"{region}train_bg.csv"
        self.test_values = pd.read_csv(data_directory / f"{region}test_env{suffix}.csv")
        self.test_presences = pd.read_csv(data_directory / f"{region}test_pa{suffix}.csv")
        self.variables = [column for column in records if column not in NON_VARIABLE_COLUMNS]
        self.species = sorted(self.records.spid.unique())
        self.directory = output_directory / name.replace(" ", "-")
        self.directory.mkdir(parents=True, exist_ok=True)

    def predict_masksdm(self, species, seed):
        """Train one model of `species` with the default options, and predict them."""
        records_path, model_directory = self.directory / "records.csv", self.directory / "model"
        self.records[self.records.spid.isin(species)].to_csv(records_path, index=False)
        options = SurveyOptions(
            occurrences=records_path,
            background=self.background_path,
            covariates=self.variables,
            units={"slope": "as published"} if "slope" in self.variables else {},
            crs=self.crs,
        )
        settings = NetworkOptions(seed=seed)
        train_model(options, FeatureSource(None), model_directory, settings, overwrite=True)
        model = Model(model_directory)
        scorer = Scorer(model, find_species_indices(model, species), list(model.variables))
        return scorer.predict(self.test_values[list(model.variables)].to_numpy(np.float32)).T

    def predict_maxent(self, background_type):
        """Fit and predict each species against a "random" or a "target-group" background."""
        if background_type == "random":
            background = pd.read_csv(self.background_path)
        else:
            background = self.records.drop_duplicates(["x", "y"])
        background = background.sample(min(MAX_BACKGROUND_COUNT, len(background)), random_state=0)
        for species in self.species:
            presences = self.records[self.records.spid == species].drop_duplicates(["x", "y"])
            tables = presences, background, self.test_values
            yield predict_maxent(*(table[self.variables].to_numpy(float) for table in tables))

    def load_or_compute_aucs(self, method, seed):
        """Return each species' AUC on the independent surveys, which a JSON file caches."""
        cache_path = self.directory / f"{method}-{seed}.json"
        if not cache_path.exists():
            predictions = zip(self.species, METHODS[method](self, seed), strict=True)
            aucs = [
                roc_auc_score(self.test_presences[name], scores) for name, scores in predictions
            ]
            cache_path.write_text(json.dumps(aucs))
        return json.loads(cache_path.read_text())


METHODS = {
    "masksdm-together": lambda dataset, seed: dataset.predict_masksdm(dataset.species, seed),
    "masksdm-alone": lambda dataset, seed: [
        dataset.predict_masksdm([name], seed)[0] for name in dataset.species
    ],
    "maxent-random": lambda dataset, seed: dataset.predict_maxent("random"),
    "maxent-target-group": lambda dataset, seed: dataset.predict_maxent("target-group"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of the benchmark's CSV files")
    parser.add_argument("--out", type=Path, required=True, help="caches the results")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, default=1, help="the number of seeds for MaskSDM")
    arguments = parser.parse_args()

    datasets = [Dataset(arguments.data, name, arguments.out) for name in DATASETS]
    print_table_header("Mean AUC on independent surveys", "Method", *DATASETS, "All species")
    for method in arguments.methods:
        seeds = range(1 if method.startswith("maxent") else arguments.seeds)
        aucs = [
            np.mean([dataset.load_or_compute_aucs(method, seed) for seed in seeds], axis=0)
            for dataset in datasets
        ]
        print_table_row(
            method, *(f"{values.mean():.3f}" for values in (*aucs, np.concatenate(aucs)))
        )


if __name__ == "__main__":
    main()
