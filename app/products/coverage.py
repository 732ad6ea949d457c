"""The product `coverage`."""

from masksdm.app.products.product import Product, Scorer, Tensor
from masksdm.rasters.bands import Bands, Quantity


class Coverage(Product):
    """The number of the selected variables that have a value."""

    is_bounded = False
    pass_count = 0

    def describe_bands(self, scorer: Scorer) -> Bands:
        description = "number of the selected variables that have a value"
        return Bands([Quantity("coverage", description, value_range=(0, len(scorer.variables)))])

    def compute(self, scorer: Scorer, features: Tensor) -> Tensor:
        import torch

        has_value = ~scorer.compute_missing_mask(features)
        return has_value.sum(dim=1, keepdim=True, dtype=torch.int16).float()
