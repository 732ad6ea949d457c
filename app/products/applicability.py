"""The product `applicability`."""

from masksdm.app.products.product import Product, Scorer, Tensor
from masksdm.common import MaskSDMError
from masksdm.rasters.bands import Bands, Quantity

APPLICABLE = Quantity(
    "applicable",
    "area of applicability",
    legend={0: "outside", 1: "inside"},
    colours={0: (213, 94, 0), 1: (200, 200, 200)},
)
DISSIMILARITY = Quantity("dissimilarity", "dissimilarity index, where it exceeds the threshold")


class Applicability(Product):
    """1 where conditions are as close to the training plots as those of held-out plots."""

    is_bounded = False

    def describe_bands(self, scorer: Scorer) -> Bands:
        self._scorer, *others = scorer.split_by_species_set()
        if others and scorer.has_named_species:
            raise MaskSDMError(
                f"'{self._scorer.species_names[0]}' and '{others[0].species_names[0]}' were "
                "learned from different plots, so their areas of applicability differ. Request "
                "them separately."
            )
        if others:
            self.warnings.append(
                "This is the area of applicability of the species that the model was trained on. "
                "For a species that was added later, name it."
            )
        self.metadata["weighted_for"] = scorer.species_names if scorer.has_named_species else "all"
        return Bands([APPLICABLE, DISSIMILARITY])

    def estimate_preparation_cost(self, scorer: Scorer) -> int:
        from masksdm.app.inference.applicability import IMPORTANCE_PLOT_COUNT

        return IMPORTANCE_PLOT_COUNT * (len(scorer.variables) + 1) * scorer.row_cost

    def prepare(self, scorer: Scorer) -> None:
        from masksdm.app.inference.applicability import fit_applicability

        self._fit = fit_applicability(self._scorer)
        weights = zip(scorer.variable_names, self._fit.weights, strict=True)
        self.metadata.update(
            dissimilarity_threshold=self._fit.threshold,
            weights={name: round(weight, 4) for name, weight in weights},
        )

    def compute(self, scorer: Scorer, features: Tensor) -> Tensor:
        import torch

        index, threshold = (
            self._fit.space.compute_index(scorer.variables, features),
            self._fit.threshold,
        )
        is_applicable = (index <= threshold).float().masked_fill_(index.isnan(), torch.nan)
        # An index near 0 would reveal the cells that hold a training plot.
        return torch.column_stack([is_applicable, index.clamp(min=threshold)])
