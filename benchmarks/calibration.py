"""Measure the accuracy of a model's probabilities and richness on its test plots."""

import argparse
from pathlib import Path

import numpy as np

from masksdm.app.evaluation.context import create_analysis_context
from masksdm.app.evaluation.requests import AnalysisRequest
from masksdm.app.inference.resources import ResourceRegistry
from masksdm.app.products.probability import Probability
from masksdm.model.checkpoint import Model
from masksdm.model.dataset import TEST
from measurement import print_table_header, print_table_row


def predict_probabilities(model, variables, plots):
    """Return shape (plot_count, species_count), from a comma-separated list of `variables`."""
    request = AnalysisRequest.from_options(variables=variables)
    scorer = create_analysis_context(request, ResourceRegistry([model])).scorer
    product = Probability(Probability.Options())
    product.prepare(scorer)
    features = scorer.backend.upload_batch(plots.values[:, scorer.columns])
    return scorer.backend.download_batch(product.compute(scorer, features))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model directory")
    parser.add_argument(
        "--variables", nargs="+", default=["all"], metavar="A,B", help="the subsets to compare"
    )
    arguments = parser.parse_args()
    model = Model(arguments.model)
    plots = model.get_held_out_plots(TEST, range(len(model.card.species)))
    # The baseline predicts each species' prevalence in the training and validation plots.
    presence_counts = [species.presences for species in model.card.species] - plots.presences.sum(0)
    prevalences = presence_counts / (model.card.training["plots"] - len(plots.values))
    baseline_brier_scores = np.square(prevalences - plots.presences).mean(axis=0)
    print_table_header(
        f"{len(plots.values):,} test plots of {model.name}",
        *("Variables", "Brier score", "Brier score of prevalence", "Species that beat prevalence"),
        *("Mean predicted richness", "Mean observed richness"),
    )
    for variables in arguments.variables:
        probabilities = predict_probabilities(model, variables, plots)
        brier_scores = np.square(probabilities - plots.presences).mean(axis=0)
        print_table_row(
            variables,
            f"{brier_scores.mean():.4f}",
            f"{baseline_brier_scores.mean():.4f}",
            f"{(brier_scores < baseline_brier_scores).mean():.0%}",
            f"{probabilities.sum(axis=1).mean():.2f}",
            f"{plots.presences.sum(axis=1).mean():.2f}",
        )


if __name__ == "__main__":
    main()
