"""The input layout and the size of a network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from masksdm.common import Variable

EncoderName = Literal["transformer", "resnet"]


def get_variable_sort_key(variable: Variable) -> tuple[bool, bool]:
    """Return the key that sorts variables into the column order of `InputLayout`."""
    return variable.size > 1, variable.categorical


@dataclass(frozen=True)
class InputLayout:
    """The input columns: numeric variables, then categorical ones, then each vector's components.

    Attributes:
        numeric_count: The number of numeric variables.
        classes: The class codes of each categorical variable.
        vector_sizes: The component count of each vector variable.
    """

    numeric_count: int
    classes: tuple[tuple[float, ...], ...] = ()
    vector_sizes: tuple[int, ...] = ()

    @classmethod
    def from_variables(cls, variables: Sequence[Variable]) -> "InputLayout":
        """Return the layout of `variables`, which must be sorted by `get_variable_sort_key`."""
        classes = tuple(tuple(v.classes or ()) for v in variables if v.categorical)
        vector_sizes = tuple(v.size for v in variables if v.size > 1)
        return cls(len(variables) - len(classes) - len(vector_sizes), classes, vector_sizes)

    @property
    def sizes(self) -> list[int]:
        """The column count of each variable."""
        return [1] * (self.numeric_count + len(self.classes)) + [*self.vector_sizes]


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The hyperparameters of a network. The defaults are the paper's.

    Attributes:
        frequency_count: The number of learned frequencies for each numeric variable.
        frequency_scale: The standard deviation of the frequencies before training.
        has_squares: Whether a ResNet also receives each value's square. From few records, that
            favours a response with one optimum.
        token_size: The width of a token, and of the embedding.
        hidden_size: The width of a block's feed-forward layer.
    """

    encoder: EncoderName = "transformer"
    block_count: int = 3
    head_count: int = 8
    frequency_count: int = 48
    frequency_scale: float = 0.01
    has_squares: bool = False
    token_size: int = 192
    hidden_size: int = 256
    dropout: float = 0.1
