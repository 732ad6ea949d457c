"""Measure `masksdm add-species` on species withheld from a survey, beside elapid's Maxent.

A model is trained without the species. Each is then added from a few presences in the training
plots, and scored on the surveyed validation or test plots.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from masksdm.app.inference.scorer import Scorer, find_species_indices
from masksdm.model.checkpoint import Model
from masksdm.rasters.stack import Stack
from maxent import predict_maxent, select_feature_types
from measurement import print_table_header, print_table_row

SPECIES_COUNT, MIN_PRESENCES, BACKGROUND_COUNT = 20, 100, 3000
RECORD_COUNTS = 5, 10, 30, 100
SUBSETS = "worldclim", "all"


def run_command(*arguments):
    """Run `masksdm`, and return its wall-clock and CPU seconds."""
    command = [sys.executable, "-c", "from masksdm.app.cli.main import main; main()"]
    start, usage = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([*command, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(usage[:2])
    return time.perf_counter() - start, cpu_seconds


class Experiment:
    """A survey with a `split` column, and the species that are withheld from its model."""

    def __init__(self, data_directory, stack_path, output_directory, species_seed=0):
        self.plots_path, self.stack = data_directory / "plots.csv", Stack(stack_path)
        self.plots = pd.read_csv(self.plots_path, index_col="plot_id")
        self.occurrences = pd.read_csv(data_directory / "occurrences.csv")
        counts = self.occurrences.species.value_counts().sort_index()
        candidates = counts.index[counts >= MIN_PRESENCES]
        rng = np.random.default_rng(species_seed)
        self.species = sorted(rng.choice(candidates, SPECIES_COUNT, replace=False))
        self.directory = output_directory
        self.directory.mkdir(parents=True, exist_ok=True)

    @cached_property
    def base_model(self):
        """The default model of the other species, which is trained unless its directory exists."""
        path, occurrences_path = self.directory / "base", self.directory / "occurrences.csv"
        if not path.exists():
            is_withheld = self.occurrences.species.isin(self.species)
            self.occurrences[~is_withheld].to_csv(occurrences_path, index=False)
            run_command(
                *("train", "--plots", self.plots_path, "--occurrences", occurrences_path),
                *("--stack", self.stack.path, "--split-column", "split", "--out", path),
            )
        return Model(path)

    @cached_property
    def values(self):
        """The stack's layers and the coordinates at each plot on its land."""
        lon, lat, names = self.plots.longitude, self.plots.latitude, list(self.stack.layers)
        sample = self.stack.sample_points(names, lon.to_numpy(), lat.to_numpy())
        values = pd.DataFrame(sample.values, self.plots.index, names)
        return values.assign(longitude=lon, latitude=lat)[sample.on_land]

    def get_plot_ids(self, split):
        """Return the ids of a split's plots."""
        return self.values.index[self.plots.split[self.values.index] == split]

    def get_variable_names(self, subset):
        """Return the names of a group's layers, or of all layers and the coordinates."""
        layers = self.stack.layers.values()
        return [x.name for x in layers if x.group == subset] or list(self.values)

    def draw_records(self, record_count, draw):
        """Return up to `record_count` training plots of each species, each in another cell."""
        records = self.occurrences[self.occurrences.species.isin(self.species)]
        records = records[records.plot_id.isin(self.get_plot_ids("train"))]
        records = records.join(self.plots[["longitude", "latitude"]], on="plot_id")
        rows, columns = self.stack.grid.locate_cells(
            records.longitude.to_numpy(), records.latitude.to_numpy()
        )
        records = records.assign(row=rows, column=columns).sample(frac=1, random_state=draw)
        records = records.drop_duplicates(["species", "row", "column"])
        return records.groupby("species").head(record_count).drop(columns=["row", "column"])

    def predict_masksdm(self, record_count, draw, subset, plot_ids):
        """Yield each species' scores, from a model that is written unless its directory exists."""
        path = self.directory / f"added-{record_count}-{draw}"
        if not path.exists():
            records_path = self.directory / "records.csv"
            self.draw_records(record_count, draw).to_csv(records_path, index=False)
            wall_seconds, cpu_seconds = run_command(
                *("add-species", "--model", self.base_model.path, "--occurrences", records_path),
                *("--stack", self.stack.path, "--out", path),
            )
            print(
                f"{record_count} records: {wall_seconds:.1f} s, {cpu_seconds:.1f} CPU s",
                file=sys.stderr,
            )
        model = Model(path)
        names = [name for name in model.variables if name in self.get_variable_names(subset)]
        scorer = Scorer(model, find_species_indices(model, self.species), names)
        yield from scorer.predict(self.values.loc[plot_ids, names].to_numpy(np.float32)).T

    def predict_maxent(self, record_count, draw, subset, plot_ids):
        """Yield each species' scores, against training plots and with Maxent's feature classes."""
        values = self.values[self.get_variable_names(subset)]
        background = values.loc[self.get_plot_ids("train")].sample(BACKGROUND_COUNT, random_state=0)
        for _, records in self.draw_records(record_count, draw).groupby("species"):
            yield predict_maxent(
                values.loc[records.plot_id].to_numpy(),
                background.to_numpy(),
                values.loc[plot_ids].to_numpy(),
                feature_types=select_feature_types(len(records)),
            )

    def load_or_compute_aucs(self, method, record_count, draw, subset):
        """Return each species' AUC by split, which a JSON file caches."""
        cache_path = self.directory / f"{method}-{record_count}-{draw}-{subset}.json"
        if not cache_path.exists():
            plot_ids = self.get_plot_ids("validation").append(self.get_plot_ids("test"))
            predictions = METHODS[method](self, record_count, draw, subset, plot_ids)
            aucs = {"validation": [], "test": []}
            for name, scores in zip(self.species, predictions, strict=True):
                present_ids = self.occurrences.plot_id[self.occurrences.species == name]
                for split, split_aucs in aucs.items():
                    rows = (self.plots.split[plot_ids] == split).to_numpy()
                    if (is_present := plot_ids[rows].isin(present_ids)).any():
                        split_aucs.append(roc_auc_score(is_present, scores[rows]))
            cache_path.write_text(json.dumps(aucs))
        return json.loads(cache_path.read_text())


METHODS = {"maxent": Experiment.predict_maxent, "add-species": Experiment.predict_masksdm}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of plots.csv and occurrences.csv")
    parser.add_argument("--stack", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True, help="caches the models and results")
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--subsets", nargs="+", default=SUBSETS, help="groups of layers, or all")
    parser.add_argument("--draws", type=int, default=2, help="the number of draws of the records")
    parser.add_argument("--species-seed", type=int, default=0, help="selects the species")
    arguments = parser.parse_args()

    experiment = Experiment(arguments.data, arguments.stack, arguments.out, arguments.species_seed)
    print_table_header(
        f"Mean AUC on the {arguments.split} plots, by the number of records",
        *("Variables", "Method", *map(str, RECORD_COUNTS)),
    )
    for subset in arguments.subsets:
        for method in arguments.methods:
            aucs = [
                [
                    experiment.load_or_compute_aucs(method, count, draw, subset)[arguments.split]
                    for draw in range(arguments.draws)
                ]
                for count in RECORD_COUNTS
            ]
            print_table_row(subset, method, *(f"{np.mean(values):.3f}" for values in aucs))


if __name__ == "__main__":
    main()
