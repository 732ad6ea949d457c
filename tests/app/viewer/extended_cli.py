"""The `masksdm` command with an additional product, `scaled`, that the viewer has no code for."""

from pydantic import Field

from masksdm.app.products.product import ProductOptions
from masksdm.app.products.registry import OPTION_FIELDS, PRODUCTS
from masksdm.app.products.suitability import Suitability


class ScaledOptions(ProductOptions):
    factor: float = Field(1, ge=0, le=1, description="The multiplier of the score.")
    invert: bool = Field(default=False, description="Whether to use 1 minus the score.")
    offsets: list[float] | None = Field(None, description="Numbers to add to the result.")


class Scaled(Suitability):
    """A linear function of suitability."""

    Options = ScaledOptions

    def compute(self, scorer, features):
        scores = super().compute(scorer, features)
        scores = 1 - scores if self.options.invert else scores
        return self.options.factor * scores + sum(self.options.offsets or [])


if __name__ == "__main__":
    PRODUCTS["scaled"] = Scaled
    OPTION_FIELDS.update(ScaledOptions.model_fields)
    # The request models are built from the registry on import.
    from masksdm.app.cli.main import main

    main()
