"""The dense baseline: the paper's network in plain PyTorch, with a token for every variable.

It uses a `Network`'s weights and none of its code, so it is also the tests' reference.
"""

import math

import torch
from torch.nn import functional


@torch.inference_mode()
def compute_dense_scores(network, values):
    """Return scores (row_count, species_count) for raw values of all columns, NaN where masked."""
    return compute_dense_logits(network, values).sigmoid()


def compute_dense_logits(network, values, dropout=0.0):
    """Return the logits of `dense_scores`, with gradients and the `dropout` probability."""
    weights, layout = network.state_dict(keep_vars=True), network.input_layout

    def apply_linear(inputs, name):
        return functional.linear(inputs, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def apply_norm(inputs, name):
        return functional.layer_norm(
            inputs, inputs.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"]
        )

    numeric_values, *non_numeric_values = values.split(
        [layout.numeric_count, *layout.sizes[layout.numeric_count :]], dim=1
    )
    missing_masks, name = [numeric_values.isnan()], "encoder.numeric_tokenizer"
    standardised = (numeric_values.nan_to_num() - weights["mean"]) / (weights["std"] + 1e-4)
    angles = 2 * math.pi * weights[f"{name}.frequencies"] * standardised[..., None]
    periodic_features = torch.cat([angles.cos(), angles.sin()], dim=-1)
    tokens = torch.einsum("rvf,vfd->rvd", periodic_features, weights[f"{name}.weight"])
    tokens = [(tokens + weights[f"{name}.bias"]).relu()]
    for index, variable_values in enumerate(non_numeric_values):
        name = f"non_numeric_tokenizers.{index}"
        if index < len(layout.classes):
            one_hot = (variable_values == values.new_tensor(layout.classes[index])).to(values.dtype)
            tokens.append(one_hot[:, None] @ weights[f"{name}.weight"])
            missing_masks.append(one_hot.sum(dim=1, keepdim=True) == 0)
        else:
            tokens.append(apply_linear(variable_values.nan_to_num()[:, None], name))
            missing_masks.append(variable_values.isnan().any(dim=1, keepdim=True))
    is_masked = torch.cat(missing_masks, dim=1)[..., None]
    tokens = torch.where(is_masked, weights["encoder.mask_token"], torch.cat(tokens, dim=1))

    head_shape = *tokens.shape[:2], network.architecture.head_count, -1
    for index in range(network.architecture.block_count):
        block = f"encoder.blocks.{index}"
        normalised = apply_norm(tokens, f"{block}.attention_norm")
        projections = apply_linear(normalised, f"{block}.attention.query_key_value").chunk(3, -1)
        query, key, value = (part.reshape(head_shape).transpose(1, 2) for part in projections)
        attended = functional.scaled_dot_product_attention(query, key, value, dropout_p=dropout)
        attended = attended.transpose(1, 2).flatten(2)
        tokens = tokens + apply_linear(attended, f"{block}.attention.output")
        normalised = apply_norm(tokens, f"{block}.feed_forward_norm")
        hidden = functional.dropout(
            apply_linear(normalised, f"{block}.up_projection").relu(), dropout
        )
        tokens = tokens + apply_linear(hidden, f"{block}.down_projection")
    return apply_linear(apply_norm(tokens.mean(dim=1), "head_norm").relu(), "head")
