"""Readers for the checkpoints that the MaskSDM and SatCLIP authors publish.

Only tensors and plain containers are unpickled, so code in a checkpoint is never run.
"""

import pickle
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from masksdm.common import MaskSDMError
from masksdm.model.nn.architecture import Architecture, InputLayout
from masksdm.model.nn.network import Network
from masksdm.model.nn.satclip import SatCLIP

_TOKENIZER_PREFIX = "feature_tokenizer.periodic_embeddings"
# The stored key of each layer, and the published layers that are concatenated to form it.
_OUTER_LAYERS = {
    "others.0": ["satclip_projection"],
    "encoder.numbers": [f"{_TOKENIZER_PREFIX}.linear"],
    "head": ["head.linear"],
    "head_norm": ["head.normalization"],
}
_BLOCK_LAYERS = {
    "attention_norm": ["attention_normalization"],
    "attention.query_key_value": ["attention.W_q", "attention.W_k", "attention.W_v"],
    "attention.output": ["attention.W_out"],
    "feed_forward_norm": ["ffn_normalization"],
    "expand": ["ffn.linear1"],
    "contract": ["ffn.linear2"],
}
_LAYOUT_ERRORS = (KeyError, IndexError, TypeError, AttributeError, ValueError, RuntimeError)


def read_network(path: Path) -> Network:
    """Return the authors' network, on which `fit_standardization` must still be called.

    Raises:
        MaskSDMError: `path` is not a checkpoint in the published layout.
    """
    published = _load_checkpoint(path)
    try:
        block_count = sum(name.endswith("W_q.bias") for name in published)
        layers = _OUTER_LAYERS | {
            f"encoder.blocks.{index}.{key}": [
                f"transformer_encoder.blocks.{index}.{part}" for part in parts
            ]
            for index in range(block_count)
            for key, parts in _BLOCK_LAYERS.items()
        }
        weights = {
            f"{key}.{kind}": torch.cat([published.pop(f"{part}.{kind}") for part in parts])
            for key, parts in layers.items()
            for kind in ("weight", "bias")
        } | {
            "encoder.mask_token": published.pop("mask_token"),
            "encoder.numbers.frequencies": published.pop(f"{_TOKENIZER_PREFIX}.periodic.weight"),
        }
        network = _create_matching_network(weights, block_count)
        network.load_weights(weights | {"mean": network.mean, "std": network.std})
    except _LAYOUT_ERRORS as error:
        raise _create_layout_error("MaskSDM", path, _describe_cause(error)) from error
    if published:
        cause = f"it has the unexpected key '{next(iter(published))}'"
        raise _create_layout_error("MaskSDM", path, cause)
    return network


def read_satclip(path: Path) -> SatCLIP:
    """Return the location encoder of a SatCLIP checkpoint.

    Raises:
        MaskSDMError: `path` is not a checkpoint in the published layout.
    """
    checkpoint = _load_checkpoint(path)
    try:
        settings, published = checkpoint["hyper_parameters"], checkpoint["state_dict"]
        layers = [*(f"layers.{i}" for i in range(settings["num_hidden_layers"])), "last_layer"]
        encoder = SatCLIP(
            {
                f"{index}.{kind}": published[f"model.location.nnet.{layer}.{kind}"]
                for index, layer in enumerate(layers)
                for kind in ("weight", "bias")
            }
        )
        harmonics = settings["harmonics_calculation"], settings["legendre_polys"]
    except _LAYOUT_ERRORS as error:
        raise _create_layout_error("SatCLIP", path, _describe_cause(error)) from error
    if harmonics != (expected := ("analytic", encoder.degree_count)):
        cause = f"harmonics_calculation and legendre_polys are {harmonics}; expected {expected}"
        raise _create_layout_error("SatCLIP", path, cause)
    return encoder


def _create_matching_network(weights: dict[str, Tensor], block_count: int) -> Network:
    numeric_count, frequency_count = weights["encoder.numbers.frequencies"].shape
    hidden_size, token_size = weights["encoder.blocks.0.expand.weight"].shape
    vector_size = weights["others.0.weight"].shape[1]
    return Network(
        input_layout=InputLayout(numeric_count, vector_sizes=(vector_size,)),
        species_count=len(weights["head.bias"]),
        architecture=Architecture(
            block_count=block_count,
            frequency_count=frequency_count,
            token_size=token_size,
            hidden_size=hidden_size,
        ),
    )


def _load_checkpoint(path: Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, EOFError, OSError, *_LAYOUT_ERRORS) as error:
        raise MaskSDMError(
            f"{path} is not a PyTorch file of plain weights. It is truncated, has another format, "
            "or contains code, which is never run. Download it again."
        ) from error


def _describe_cause(error: Exception) -> str:
    return f"it has no key {error}" if isinstance(error, KeyError) else "its layout differs"


def _create_layout_error(kind: str, path: Path, cause: str) -> MaskSDMError:
    return MaskSDMError(f"{path} is not a {kind} checkpoint as its authors publish them: {cause}.")
