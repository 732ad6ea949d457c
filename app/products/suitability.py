"""The product `suitability`."""

from masksdm.app.products.product import Product, Scorer, Tensor
from masksdm.rasters.bands import Bands, Quantity


class Suitability(Product):
    """The model's score, which ranks locations and is not a probability of presence."""

    is_rankable = True

    def describe_bands(self, scorer: Scorer) -> Bands:
        return Bands([Quantity("suitability", "habitat suitability")], scorer.species_names)

    def compute(self, scorer: Scorer, features: Tensor) -> Tensor:
        return scorer.compute_scores(features)
