"""The product `shapley`, and the options `by` and `permutations`."""

from typing import Literal

from pydantic import Field

from masksdm.app.products.product import Product, ProductOptions, Scorer, Tensor
from masksdm.rasters.bands import Bands, Quantity


class ShapleyOptions(ProductOptions):
    """The options of every result that consists of Shapley values."""

    by: Literal["group", "variable"] = Field(
        "group", description="Whether each group or each variable gets a Shapley value."
    )
    permutations: int = Field(
        64,
        ge=8,
        le=2000,
        description="The number of permutations to sample, for more than ten groups or variables.",
    )


class Shapley(Product):
    """The contribution of each group or variable to the score."""

    Options = ShapleyOptions

    def describe_bands(self, scorer: Scorer) -> Bands:
        from masksdm.app.inference.coalitions import Coalitions

        self._coalitions = Coalitions(scorer, self.options.by, self.options.permutations)
        self.pass_count = len(self._coalitions) - 1
        quantities = [
            Quantity(name, f"Shapley value of {name}", value_range=(-0.5, 0.5))
            for name in self._coalitions.players
        ]
        if not self._coalitions.game.is_exact:
            quantities += [
                Quantity(
                    f"{value.name} standard error", f"standard error of the {value.description}"
                )
                for value in quantities
            ]
        return Bands(quantities, scorer.species_names, is_first_plain=False)

    def prepare(self, scorer: Scorer) -> None:
        scores = zip(scorer.species_names, self._coalitions.all_masked_scores.tolist(), strict=True)
        self.metadata.update(all_masked_score=dict(scores), **self._coalitions.metadata)

    def compute(self, scorer: Scorer, features: Tensor) -> Tensor:
        return self._coalitions.compute_shapley_values(features)
