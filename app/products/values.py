"""The product `values`."""

from masksdm.app.products.product import Product, Scorer, Tensor
from masksdm.common import MaskSDMError
from masksdm.rasters.bands import Bands, Quantity


class Values(Product):
    """The values of the selected variables that the model receives, apart from vectors."""

    is_bounded = False
    pass_count = 0

    def describe_bands(self, scorer: Scorer) -> Bands:
        quantities = [
            Quantity(v.name, v.name, v.units or "1", (v.percentiles[0], v.percentiles[-1]))
            for v in scorer.variables
            if v.size == 1
        ]
        if not quantities:
            raise MaskSDMError(
                "The product values has no band for a vector, and only vectors are selected. "
                "Select other variables too."
            )
        return Bands(quantities)

    def compute(self, scorer: Scorer, features: Tensor) -> Tensor:
        # Vectors come last among the columns.
        return features[:, : sum(variable.size == 1 for variable in scorer.variables)]
