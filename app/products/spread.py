"""The product `spread`."""

from masksdm.app.products.product import Product, Scorer, Tensor
from masksdm.common import MaskSDMError
from masksdm.rasters.bands import Bands, Quantity

SPREAD = Quantity("spread", "standard deviation of the members' suitability", value_range=(0, 0.25))


class Spread(Product):
    """The sample standard deviation of the scores of an ensemble's members."""

    def describe_bands(self, scorer: Scorer) -> Bands:
        if scorer.model.engine.member_count < 2:
            raise MaskSDMError(
                f"The model '{scorer.model.name}' has one member, and spread needs at least two. "
                "Train an ensemble, such as with --members 5."
            )
        return Bands([SPREAD], scorer.species_names)

    def compute(self, scorer: Scorer, features: Tensor) -> Tensor:
        return scorer.compute_scores(features, _compute_member_std)


def _compute_member_std(scores: Tensor) -> Tensor:
    # On the CPU, `Tensor.std` over a short leading dimension is many times slower than this.
    return (scores - scores.mean(dim=0)).square_().sum(dim=0).div_(len(scores) - 1).sqrt_()
