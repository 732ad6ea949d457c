import pytest
import torch

from helpers import create_random_network
from masksdm.model.nn.architecture import InputLayout

LAYOUT = InputLayout(2, ((1, 5),), (3,))
# The keys of `weights.safetensors` in version 1, for two blocks.
COMMON_LAYERS = ["others.1", "head_norm", "head"]
COMMON_KEYS = {"mean", "std", "others.0.weight"}
STORED_LAYOUTS = {
    "transformer": (
        {"encoder.mask_token", "encoder.numbers.frequencies"},
        ["encoder.numbers"],
        [
            *("attention_norm", "attention.query_key_value", "attention.output"),
            *("feed_forward_norm", "expand", "contract"),
        ],
    ),
    "resnet": ({"encoder.frequencies"}, ["encoder"], ["norm", "expand", "contract"]),
}


@pytest.mark.parametrize("encoder", STORED_LAYOUTS)
def test_exported_weights_have_the_keys_of_version_1(encoder):
    keys, layers, block_layers = STORED_LAYOUTS[encoder]
    blocks = [f"encoder.blocks.{index}.{layer}" for index in (0, 1) for layer in block_layers]
    layer_keys = {
        f"{layer}.{kind}"
        for layer in COMMON_LAYERS + layers + blocks
        for kind in ("weight", "bias")
    }
    weights = create_random_network(LAYOUT, encoder).export_weights()
    assert set(weights) == COMMON_KEYS | keys | layer_keys


@pytest.mark.parametrize("encoder", STORED_LAYOUTS)
def test_loading_exported_weights_reproduces_the_logits(encoder):
    source, target = (create_random_network(LAYOUT, encoder, seed) for seed in (0, 1))
    target.load_weights(source.export_weights())
    values = torch.tensor([[0.5, -1, 5, 1, 2, 3]])
    expected = source(values, source.select_columns(range(6)))
    assert torch.equal(target(values, target.select_columns(range(6))), expected)


def test_an_unknown_stored_key_is_rejected():
    network = create_random_network(LAYOUT)
    with pytest.raises(RuntimeError, match="surplus"):
        network.load_weights(network.export_weights() | {"surplus": torch.ones(1)})


@pytest.mark.parametrize("columns", [[2, 0], [0, 3, 4], [3, 4, 5, 2]])
def test_columns_out_of_order_or_with_part_of_a_vector_are_rejected(columns):
    with pytest.raises(ValueError, match="not in the network's order"):
        create_random_network(LAYOUT).select_columns(columns)
