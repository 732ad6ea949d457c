"""The products `probability` and `richness`."""

import math

from masksdm.app.products.product import Model, Product, Scorer, Tensor
from masksdm.common import MaskSDMError, format_name_list
from masksdm.model.statistics.calibration import compute_probabilities
from masksdm.rasters.bands import Bands, Quantity


class Probability(Product):
    """The calibrated probability of finding a species in a plot."""

    is_rankable = True

    def select_default_species(self, model: Model) -> list[int]:
        indices = [
            i for entry in model.species_sets if entry.has_probability for i in entry.indices
        ]
        if indices and (others := sorted({*range(len(model.card.species))} - {*indices})):
            names = format_name_list((model.card.species[i].name for i in others), limit=5)
            self.warnings.append(f"The result leaves out species without a probability: {names}.")
        return indices or super().select_default_species(model)

    def describe_bands(self, scorer: Scorer) -> Bands:
        return Bands(
            [Quantity("probability", "probability of presence in a plot")], scorer.species_names
        )

    def estimate_preparation_cost(self, scorer: Scorer) -> int:
        return scorer.fit_cost

    def prepare(self, scorer: Scorer) -> None:
        from masksdm.app.inference.calibration import load_or_fit_calibration

        for part in scorer.split_by_species_set():
            if part.species_set.background:
                raise MaskSDMError(
                    f"The model '{scorer.model.name}' is presence-only for "
                    f"{format_name_list(part.species_names, limit=5)}, and a probability of "
                    "presence needs surveyed absences. Use the product suitability or range."
                )
        self._calibration = load_or_fit_calibration(scorer)

    def compute(self, scorer: Scorer, features: Tensor) -> Tensor:
        return scorer.compute_scores(features, self._reduce_member_scores)

    def _reduce_member_scores(self, scores: Tensor) -> Tensor:
        return compute_probabilities(
            scores.mean(dim=0), self._calibration.slopes, self._calibration.intercepts
        )


class Richness(Probability):
    """The expected number of species in a plot: the sum of their probabilities."""

    is_rankable = False

    def describe_bands(self, scorer: Scorer) -> Bands:
        model, names = scorer.model, scorer.species_names
        mean_richness = sum(
            model.card.species[index].presences / model.get_species_set(index).training["plots"]
            for index in scorer.species_indices
        )
        value_range = 0, min(math.ceil(3 * mean_richness), len(names))
        self.metadata["summed_species"] = names if scorer.has_named_species else "all"
        return Bands(
            [Quantity("richness", "expected number of species in a plot", value_range=value_range)]
        )

    def _reduce_member_scores(self, scores: Tensor) -> Tensor:
        return super()._reduce_member_scores(scores).sum(dim=1, keepdim=True)
