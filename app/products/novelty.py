"""The product `novelty`."""

from masksdm.app.products.product import Product, Scorer, Tensor
from masksdm.common import MaskSDMError, format_name_list
from masksdm.rasters.bands import Bands, Quantity

# Codes start here so that the code 7 can't be mistaken for bio_7.
FIRST_VARIABLE_CODE = 101


class Novelty(Product):
    """Similarity to the training plots (MESS), negative where a variable is outside their range."""

    is_bounded = False
    pass_count = 0

    def describe_bands(self, scorer: Scorer) -> Bands:
        self._variables = [variable for variable in scorer.variables if variable.size == 1]
        if not self._variables:
            raise MaskSDMError(
                f"Novelty compares scalar variables, and {format_name_list(scorer.variable_names)} "
                "is a vector. Select other variables too."
            )
        return Bands(
            [
                Quantity(
                    "mess",
                    "multivariate environmental similarity, negative where novel",
                    "percent",
                    (-50, 50),
                ),
                Quantity(
                    "most_dissimilar",
                    "the variable that is least similar to the training plots",
                    legend=dict(enumerate((v.name for v in self._variables), FIRST_VARIABLE_CODE)),
                    is_named_in_tables=True,
                ),
            ]
        )

    def compute(self, scorer: Scorer, features: Tensor) -> Tensor:
        import torch

        from masksdm.model.statistics.novelty import compute_mess

        mess, variable_index = compute_mess(self._variables, features)
        return torch.column_stack([mess, FIRST_VARIABLE_CODE + variable_index])
