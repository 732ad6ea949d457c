"""Run the paper's experiment on any surveys: Table 1, Figure 2 (splits) and Figure 3 (maps).

Models and results are cached in --out, so an interrupted run resumes.
"""

import argparse
import json
from dataclasses import astuple, replace
from functools import cache
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

from baselines import IMPUTATION_SETTINGS, create_forest_predictor, train_imputation_predictor
from masksdm.app.inference.features import FeatureSource
from masksdm.app.inference.resources import ResourceRegistry
from masksdm.app.prediction.maps import plan_map
from masksdm.app.prediction.request import AreaRequest
from masksdm.app.progress import ignore_message
from masksdm.app.surveys.options import SurveyOptions
from masksdm.app.training.prepare import prepare_training_data
from masksdm.app.training.train import train_model
from masksdm.common import get_column_indices, group_variables
from masksdm.model.checkpoint import Model
from masksdm.model.dataset import TEST
from masksdm.model.training.settings import DEFAULT_SETTINGS, FULL_SIZE_SETTINGS, PAPER_SETTINGS
from masksdm.rasters.grid import BBox
from masksdm.rasters.stack import Stack
from measurement import print_table_header, print_table_row

MASKED_SETTINGS = {
    **DEFAULT_SETTINGS,
    "paper-size": FULL_SIZE_SETTINGS["transformer"],
    "paper": PAPER_SETTINGS,
}
METHODS = [*(f"{name}-imputed" for name in IMPUTATION_SETTINGS), "forest", *MASKED_SETTINGS]


class Experiment:
    """The models and results for one choice of surveys and split method."""

    def __init__(self, options, stack, output_directory):
        self.options, self.feature_source = options, FeatureSource(stack)
        self.output_directory = output_directory
        output_directory.mkdir(parents=True, exist_ok=True)

    def load_or_train_model(self, method, seed):
        """Return the masked model `method`, after training it if its directory doesn't exist."""
        model_directory = self.output_directory / f"{method}-{seed}"
        if not model_directory.exists():
            settings = replace(MASKED_SETTINGS[method], seed=seed)
            train_model(self.options, self.feature_source, model_directory, settings)
        return Model(model_directory)

    def compute_mean_aucs(self, method, seed_count):
        """Return each subset's mean test AUC x 100, averaged over the seeds."""
        runs = [self._load_or_compute_aucs(method, seed) for seed in range(seed_count)]
        return {subset: np.mean([run[subset] for run in runs]) for subset in runs[0]}

    @cache  # noqa: B019
    def _prepare_data(self, seed):
        return prepare_training_data(
            self.options, self.feature_source, seed=seed, on_message=ignore_message
        )

    def _get_subset_columns(self, variables):
        groups, all_names = group_variables(variables), [variable.name for variable in variables]
        subsets = {
            "bio_1": ["bio_1"],
            **{group: groups[group] for group in ("location", "soilgrids", "worldclim")},
            "worldclim + soilgrids": groups["worldclim"] + groups["soilgrids"],
            "rasters + location": [*self.feature_source.layers & {*all_names}, *groups["location"]],
            "all": all_names,
        }
        return {label: get_column_indices(variables, names) for label, names in subsets.items()}

    def _create_predictor(self, method, seed):
        data = self._prepare_data(seed)
        if method == "forest":
            return create_forest_predictor(data, seed)
        if method not in MASKED_SETTINGS:
            return train_imputation_predictor(method.removesuffix("-imputed"), data, seed)
        engine = self.load_or_train_model(method, seed).engine
        test_values = data.dataset.select_split(TEST).values
        return lambda columns: engine.predict(test_values[:, columns], columns)

    def _load_or_compute_aucs(self, method, seed):
        cache_path = self.output_directory / f"{method}-{seed}.json"
        if not cache_path.exists():
            data, predict = self._prepare_data(seed), self._create_predictor(method, seed)
            presences = data.dataset.select_split(TEST).presences[:, data.scorable_species]
            aucs = {
                subset: 100 * roc_auc_score(presences, predict(columns)[:, data.scorable_species])
                for subset, columns in self._get_subset_columns(data.variables).items()
            }
            cache_path.write_text(json.dumps(aucs))
        return json.loads(cache_path.read_text())


def print_auc_table(label_heading, aucs_by_label):
    """Print a row for each label, with a column for each subset and one for their mean."""
    print_table_header(
        "Mean test AUC x 100", label_heading, *next(iter(aucs_by_label.values())), "Mean"
    )
    for label, aucs in aucs_by_label.items():
        print_table_row(
            label, *(f"{auc:.2f}" for auc in (*aucs.values(), np.mean(list(aucs.values()))))
        )


def draw_split_comparison(aucs_by_split, output_path):
    """Draw each subset's AUC under two split methods, as the paper's Figure 2 does."""
    figure = Figure((8, 4))
    axes = figure.add_subplot(xlabel="Mean test AUC x 100")
    for (label, aucs), marker in zip(aucs_by_split.items(), "os", strict=True):
        axes.plot(list(aucs.values()), list(aucs), marker, label=label)
    axes.invert_yaxis()
    axes.grid(axis="y")
    axes.legend()
    figure.savefig(output_path, dpi=130, bbox_inches="tight")


def draw_maps(registry, species, bbox, output_path):
    """Draw a species' suitability from climate, soil and both, as the paper's Figure 3 does."""
    figure = Figure((14, 4.5), layout="constrained")
    figure.suptitle(species, style="italic")
    subsets = "worldclim", "soilgrids", "worldclim,soilgrids"
    for axes, subset in zip(figure.subplots(1, 3), subsets, strict=True):
        request = AreaRequest.from_options(species=species, variables=subset, bbox=astuple(bbox))
        map_plan = plan_map(request, registry)
        bands, _ = map_plan.rasterize_tile(map_plan.window, map_plan.predict_tile(map_plan.window))
        bounds = map_plan.grid.bbox
        extent = bounds.west, bounds.east, bounds.south, bounds.north
        image = axes.imshow(bands[0], extent=extent, vmin=0, vmax=1)
        axes.set_title(subset.replace(",", " + "))
    figure.colorbar(image, label="Suitability", shrink=0.8)
    figure.savefig(output_path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "plots", "occurrences", "stack", "out":
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--covariates", default="")
    parser.add_argument("--split-column")
    parser.add_argument("--presence-column")
    parser.add_argument("--min-presences", type=int, default=100)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS[:-1])
    parser.add_argument(
        "--seeds", type=int, default=3, help="the number of seeds of a masked model (baselines: 1)"
    )
    parser.add_argument("--figures", choices=MASKED_SETTINGS, help="the method for the figures")
    parser.add_argument("--species", default="Anthyllis vulneraria", help="the species to map")
    parser.add_argument("--bbox", type=BBox.parse, default="-12,34,35,72", help="the area to map")
    arguments = parser.parse_args()

    options = SurveyOptions(
        plots=arguments.plots,
        occurrences=arguments.occurrences,
        covariates=[arguments.covariates],
        split_column=arguments.split_column,
        presence_column=arguments.presence_column,
        min_presences=arguments.min_presences,
    )
    stack = Stack(arguments.stack)
    experiment = Experiment(options, stack, arguments.out)
    aucs_by_method = {
        name: experiment.compute_mean_aucs(name, arguments.seeds if name in MASKED_SETTINGS else 1)
        for name in arguments.methods
    }
    print_auc_table("Model", aucs_by_method)
    if method := arguments.figures:
        random_options = replace(options, split_column=None, split="random")
        random_experiment = Experiment(random_options, stack, arguments.out / "random")
        aucs_by_split = {
            "Blocks": experiment.compute_mean_aucs(method, 1),
            "Random plots": random_experiment.compute_mean_aucs(method, 1),
        }
        print_auc_table("Split", aucs_by_split)
        draw_split_comparison(aucs_by_split, arguments.out / "splits.png")
        registry = ResourceRegistry([experiment.load_or_train_model(method, 0)], [stack])
        draw_maps(registry, arguments.species, arguments.bbox, arguments.out / "maps.png")


if __name__ == "__main__":
    main()
