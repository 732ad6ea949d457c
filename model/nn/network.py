"""The MaskSDM network (Zbinden et al.). This one definition serves training and inference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from masksdm.model.nn.architecture import Architecture, InputLayout
from masksdm.model.nn.resnet import ResNet
from masksdm.model.nn.tokenizers import CategoricalTokenizer, MaskedToken, VectorTokenizer
from masksdm.model.nn.transformer import Transformer

ENCODERS = {"transformer": Transformer, "resnet": ResNet}
# A key in `weights.safetensors` is a dotted path. This is the stored name of every attribute in
# such a path, so that renaming an attribute cannot change a stored key.
STORED_NAMES = {
    "mean": "mean",
    "std": "std",
    "non_numeric_tokenizers": "others",
    "encoder": "encoder",
    "numeric_tokenizer": "numbers",
    "frequencies": "frequencies",
    "mask_token": "mask_token",
    "blocks": "blocks",
    "attention_norm": "attention_norm",
    "attention": "attention",
    "query_key_value": "query_key_value",
    "output": "output",
    "feed_forward_norm": "feed_forward_norm",
    "norm": "norm",
    "up_projection": "expand",
    "down_projection": "contract",
    "head_norm": "head_norm",
    "head": "head",
    "weight": "weight",
    "bias": "bias",
}


@dataclass(frozen=True)
class ColumnSelection:
    """The variables that a batch contains. Every other variable is masked.

    Attributes:
        numeric_columns: The network's column index of each numeric variable in the batch.
        non_numeric_slices: The tokenizer of each other variable, and its columns in the batch.
    """

    numeric_columns: Tensor
    non_numeric_slices: list[tuple[nn.Module, slice]]

    @property
    def variable_count(self) -> int:
        """The number of selected variables."""
        return len(self.numeric_columns) + len(self.non_numeric_slices)


class Network(nn.Module):
    """Tokenizers, an encoder from `ENCODERS`, and a linear head with one output per species.

    An encoder receives the standardised numeric features (row_count, numeric_count) with NaN for
    missing values, their column indices (numeric_count,), and a `MaskedToken` for each other
    variable. It returns one vector per row, shape (row_count, token_size).
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, *, input_layout: InputLayout, species_count: int, architecture: Architecture
    ) -> None:
        super().__init__()
        self.input_layout = input_layout
        self.architecture = architecture
        token_size = architecture.token_size
        self.register_buffer("mean", torch.zeros(input_layout.numeric_count))
        self.register_buffer("std", torch.ones(input_layout.numeric_count))
        self.non_numeric_tokenizers = nn.ModuleList(
            [CategoricalTokenizer(codes, token_size) for codes in input_layout.classes]
            + [VectorTokenizer(size, token_size) for size in input_layout.vector_sizes]
        )
        self.encoder = ENCODERS[architecture.encoder](input_layout, architecture)
        self.head_norm = nn.LayerNorm(token_size)
        self.head = nn.Linear(token_size, species_count)

    def export_weights(self) -> dict[str, Tensor]:
        """Return the weights by stored key, as contiguous CPU tensors."""
        weights = self.state_dict()
        return {_get_stored_key(name): weights[name].cpu().contiguous() for name in weights}

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Load `weights`, which are named by stored key.

        Raises:
            RuntimeError: A key is missing or unexpected, or a tensor has the wrong shape.
        """
        names = {_get_stored_key(name): name for name in self.state_dict()}
        self.load_state_dict({names.get(key, key): tensor for key, tensor in weights.items()})

    def fit_standardization(self, values: NDArray[np.float32]) -> None:
        """Set each numeric variable's mean and standard deviation from the training `values`."""
        numeric_values = values[:, : self.input_layout.numeric_count]
        self.mean.copy_(torch.from_numpy(np.nanmean(numeric_values, axis=0, dtype=float)))
        self.std.copy_(torch.from_numpy(np.nanstd(numeric_values, axis=0, dtype=float)))

    def select_columns(self, columns: Sequence[int]) -> ColumnSelection:
        """Return the selection for batches that contain the network's `columns`.

        Raises:
            ValueError: The numeric columns are not first, or the other variables are out of order
                or incomplete.
        """
        numeric_count = self.input_layout.numeric_count
        numeric_columns = [column for column in columns if column < numeric_count]
        sizes = self.input_layout.sizes[numeric_count:]
        starts = accumulate(sizes, initial=numeric_count)
        slices, expected = [], numeric_columns.copy()
        for tokenizer, start, size in zip(self.non_numeric_tokenizers, starts, sizes, strict=False):
            if start in columns:
                slices.append((tokenizer, slice(len(expected), len(expected) + size)))
                expected += range(start, start + size)
        if list(columns) != expected:
            raise ValueError(f"columns {columns} are not in the network's order, {expected}.")
        indices = torch.tensor(numeric_columns, dtype=torch.long)
        return ColumnSelection(indices.to(self.mean.device, non_blocking=True), slices)

    def forward(self, values: Tensor, selection: ColumnSelection) -> Tensor:
        """Return logits (row_count, species_count) for the arguments of `compute_embeddings`."""
        return self.compute_logits(self.compute_embeddings(values, selection))

    def prepare_inputs(
        self, values: Tensor, selection: ColumnSelection
    ) -> tuple[Tensor, Tensor, list[MaskedToken]]:
        """Return the encoder's arguments for the arguments of `compute_embeddings`."""
        columns = selection.numeric_columns
        features = (values[:, : len(columns)] - self.mean[columns]) / (self.std[columns] + 1e-4)
        tokens = [tokenizer(values[:, part]) for tokenizer, part in selection.non_numeric_slices]
        return features, columns, tokens

    def compute_embeddings(self, values: Tensor, selection: ColumnSelection) -> Tensor:
        """Return the embeddings (row_count, token_size), which all species share.

        Args:
            values: Raw values (row_count, column_count), with NaN for missing values.
            selection: The variables that the columns of `values` hold.
        """
        return functional.relu_(
            self.head_norm(self.encoder(*self.prepare_inputs(values, selection)))
        )

    def compute_logits(self, embeddings: Tensor, species: Tensor | None = None) -> Tensor:
        """Return the logits (row_count, species_count) of the `species` indices, by default all."""
        indices = slice(None) if species is None else species
        return functional.linear(embeddings, self.head.weight[indices], self.head.bias[indices])


def _get_stored_key(name: str) -> str:
    return ".".join(part if part.isdigit() else STORED_NAMES[part] for part in name.split("."))
