"""The product `range`, and the option `threshold`."""

from contextlib import suppress
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from masksdm.app.products.product import Product, ProductOptions, Scorer, Tensor
from masksdm.common import normalize_variable_name
from masksdm.model.statistics.calibration import THRESHOLD_RULES
from masksdm.rasters.bands import Bands, Quantity

RANGE = Quantity(
    "range",
    "whether suitability reaches the threshold",
    legend={0: "unsuitable", 1: "suitable"},
    colours={0: (200, 200, 200), 1: (0, 114, 178)},
)
THRESHOLD_FORMS = f"a number between 0 and 1, or one of: {', '.join(THRESHOLD_RULES)}"


def _parse_threshold(value: str | float) -> str | float:
    with suppress(ValueError):
        if 0 < float(value) < 1:
            return float(value)
    if (rule := normalize_variable_name(str(value))) not in THRESHOLD_RULES:
        raise ValueError(f"expected {THRESHOLD_FORMS}")
    return rule


class ThresholdOptions(ProductOptions):
    """The options of every result that divides suitability into presence and absence."""

    threshold: Annotated[str | float, AfterValidator(_parse_threshold)] = Field(
        THRESHOLD_RULES[0],
        description=f"The suitability at which a range ends: {THRESHOLD_FORMS}.",
        examples=[*THRESHOLD_RULES],
    )


class Range(Product):
    """1 where suitability reaches a threshold, and 0 elsewhere."""

    Options: ClassVar[type[ProductOptions]] = ThresholdOptions

    def describe_bands(self, scorer: Scorer) -> Bands:
        return Bands([RANGE], scorer.species_names, is_bytes=True)

    def estimate_preparation_cost(self, scorer: Scorer) -> int:
        return scorer.fit_cost if self.options.threshold in THRESHOLD_RULES else 0

    def prepare(self, scorer: Scorer) -> None:
        from masksdm.app.inference.thresholds import resolve_thresholds

        self.thresholds = resolve_thresholds(scorer, self.options.threshold)
        self.warnings += self.thresholds.check_fitted(is_required=scorer.has_named_species)
        self.metadata.update(threshold=self.thresholds.rule, thresholds=self.thresholds.by_species)

    def compute(self, scorer: Scorer, features: Tensor) -> Tensor:
        return self.thresholds.classify(scorer.compute_scores(features))
