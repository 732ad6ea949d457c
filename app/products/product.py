"""The interface that every product implements."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, WithJsonSchema

from masksdm.app.inference.variable_selection import VariableSelection
from masksdm.common import MaskSDMError
from masksdm.rasters.bands import Bands

# Product modules import these names from here, which keeps torch and GDAL out of `--help`.
if TYPE_CHECKING:
    from torch import Tensor

    from masksdm.app.inference.scorer import Scorer
    from masksdm.model.checkpoint import Model
    from masksdm.rasters.stack import Stack
else:
    Model = Scorer = Stack = Tensor = Any

__all__ = ["Model", "Product", "ProductOptions", "Scorer", "Stack", "StackName", "Tensor"]

# A loaded stack's name on a server, and a path in a command or in Python.
StackName = Annotated[
    str,
    BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value),
    WithJsonSchema({"type": "string", "format": "stack"}),
]


class ProductOptions(BaseModel):
    """The base of each product's `Options`. Every field needs a description."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


class Product(ABC):
    """One request's computation of bands from features.

    The first line of a subclass's docstring is shown to users. Planning calls the methods in the
    order in which they are defined here, and checks the limits just before `prepare`. `compute` is
    then called from several threads.

    Attributes:
        Options: The options that the product takes in addition to those of every request.
        is_rankable: Whether `top` can rank species by it.
        is_bounded: Whether a row far outside the training conditions is nodata by default. It is
            false for a product that describes the inputs, and not the scores.
        pass_count: The passes of each row through the ensemble.
        metadata: Values for a map's tags and a response's `details`.
        warnings: Messages for the user.
    """

    Options: ClassVar[type[ProductOptions]] = ProductOptions
    is_rankable: ClassVar[bool] = False
    is_bounded: ClassVar[bool] = True
    pass_count = 1

    def __init__(self, options: Any) -> None:
        self.options = options
        self.metadata: dict[str, object] = {}
        self.warnings: list[str] = []

    def select_default_species(self, model: Model) -> list[int]:
        """Return the indices of the species to use if the request names none."""
        return list(range(len(model.card.species)))

    def select_stacks(self, stacks: list[Stack], get_stack: Callable[[str], Stack]) -> list[Stack]:
        """Return the stacks whose features `compute` receives, side by side.

        Args:
            stacks: The stacks that the request names, or the default one, or none.
            get_stack: Resolves an option of the type `StackName`.
        """
        if len(stacks) > 1:
            raise MaskSDMError(
                f"This product doesn't take more than one stack, and {len(stacks)} are given. "
                "Give one stack, or request a product that compares scenarios."
            )
        return stacks

    def restrict_variables(
        self, selection: VariableSelection, request_variable_names: Collection[str]
    ) -> VariableSelection:
        """Return the variables to use. The points supply those in `request_variable_names`."""
        return selection

    @abstractmethod
    def describe_bands(self, scorer: Scorer) -> Bands:
        """Return the bands of the result, or raise if the model or variables don't support them."""

    def estimate_cost(self, scorer: Scorer) -> int:
        """Return the tokens that one row sends through the encoder."""
        return self.pass_count * scorer.row_cost

    def estimate_preparation_cost(self, scorer: Scorer) -> int:
        """Return the tokens that `prepare` sends through the encoder if nothing is cached."""
        return 0

    def count_intermediate_values(self, scorer: Scorer) -> int:
        """Return the values that `compute` holds for each row, if they outnumber the bands."""
        return 0

    def prepare(self, scorer: Scorer) -> None:  # noqa: B027
        """Do the expensive work that all rows share, such as fitting thresholds."""

    @abstractmethod
    def compute(self, scorer: Scorer, features: Tensor) -> Tensor:
        """Return float32 bands (row_count, band_count) for `features`, on the same device."""
