"""Check and time the engine, on CUDA if there is a card. Needs only torch, NumPy and safetensors.

Scores are checked against the dense network on the CPU, and the exit status is non-zero if an error
exceeds the limit of its precision. Timings include both transfers, and are for one species.
The values are random, so no two cells share a token: on the CPU, a real map is slightly faster.
"""

import argparse
import copy
import sys
from functools import partial
from importlib.metadata import distributions
from pathlib import Path

import numpy as np
import torch

from dense import compute_dense_scores
from masksdm.model.checkpoint import Model
from masksdm.model.inference.backend import get_backend
from masksdm.model.inference.engine import Engine
from masksdm.model.nn.architecture import Architecture
from measurement import (
    INPUT_LAYOUT,
    DenseBaseline,
    create_paper_network,
    measure_seconds,
    print_table_header,
    print_table_row,
)

TRANSFORMERS = {
    "Paper's size": Architecture(),
    "Small size": Architecture(
        block_count=2, head_count=4, frequency_count=16, token_size=64, hidden_size=96
    ),
}
RESNET = Architecture(encoder="resnet", frequency_count=4, token_size=256, hidden_size=256)
VARIABLE_COUNTS = 1, 19, 41, 61
PRECISIONS = "exact", "fast"
# The largest error of `exact`, and the 99th percentile and the largest error of `fast`.
ERROR_LIMITS = 1e-4, 0.003, 0.03
# The rows times tokens of one timed call.
TIMED_TOKEN_COUNTS = {"cpu": 200_000, "cuda": 10_000_000}


class PlainEngine(Engine):
    """An engine that runs its networks in plain PyTorch, however much work it is given."""

    def _choose_encoders(self, precision):
        return self.networks, "plain PyTorch"


def check_engine(title, engine, values, subsets):
    """Print the errors for each list of columns in `subsets`. Return whether all are in limits."""
    references = [copy.deepcopy(network).cpu() for network in engine.networks]
    print(f"\n{title}: {engine.select_encoder()}")
    print_table_header(
        "Errors", "Columns", "exact, largest", "fast, 99th percentile", "fast, largest"
    )
    is_within_limits = True
    for columns in subsets:
        masked = torch.full(values.shape, torch.nan)
        masked[:, columns] = torch.from_numpy(values[:, columns])
        expected = np.mean(
            [_compute_reference_scores(network, masked) for network in references], 0
        )
        exact, fast = (
            np.abs(engine.predict(values[:, columns], columns, precision=precision) - expected)
            for precision in PRECISIONS
        )
        errors = np.array([exact.max(), np.quantile(fast, 0.99), fast.max()])
        is_within_limits &= bool((errors <= ERROR_LIMITS).all())
        print_table_row(str(len(columns)), *(f"{error:.1e}" for error in errors))
    return is_within_limits


def time_engine(title, engine, dense):
    """Print the cells per second of plain PyTorch and of the selected encoder, beside `dense`."""
    backend, generator = engine.backend, np.random.default_rng(0)
    plain_engine = PlainEngine(engine.networks, backend)
    print_table_header(
        f"{title}: cells per second (dense batch size {dense.batch_size})",
        *("Variables", "Precision", "Dense", "Plain PyTorch", "Selected encoder", "Times dense"),
    )
    for variable_count in VARIABLE_COUNTS:
        row_count = TIMED_TOKEN_COUNTS[backend.device.type] // (variable_count + 1)
        values = generator.standard_normal((row_count, variable_count), dtype=np.float32)
        dense_rate = dense.measure_rate()
        for precision in PRECISIONS if backend.fast_dtype else PRECISIONS[:1]:
            arguments = values, range(variable_count), [0], precision
            rates = [
                row_count / measure_seconds(partial(candidate.predict, *arguments), 3)
                for candidate in (plain_engine, engine)
            ]
            cells = (f"{rate:,.0f}" for rate in (dense_rate, *rates))
            print_table_row(str(variable_count), precision, *cells, f"{rates[1] / dense_rate:.1f}")


def _compute_reference_scores(network, values):
    return torch.cat([compute_dense_scores(network, batch) for batch in values.split(64)]).numpy()


def _list_column_subsets(network):
    layout = network.input_layout
    column_counts = {min(count, layout.numeric_count) for count in VARIABLE_COUNTS[:-1]}
    return [list(range(count)) for count in sorted({*column_counts, sum(layout.sizes)})]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a trained transformer, to check on its plots")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda")
    parser.add_argument("--check-only", action="store_true")
    options = parser.parse_args()

    backend = get_backend(options.device)
    print(torch.cuda.get_device_name() if backend.device.type == "cuda" else "Using the CPU.")
    for package in (*distributions(name="torch"), *distributions(name="triton")):
        print(package.name, package.version)

    generator = np.random.default_rng(0)
    values = generator.standard_normal((512, sum(INPUT_LAYOUT.sizes)), dtype=np.float32)
    values[:, :61][generator.random((512, 61)) < 0.05] = np.nan
    engines = {
        name: Engine([create_paper_network(size)], backend) for name, size in TRANSFORMERS.items()
    }
    cases = [(name, engine, values) for name, engine in engines.items()]
    if options.model:
        model = Model(options.model)
        if model.engine.architecture.encoder != "transformer":
            parser.error(f"--model '{options.model}' is not a transformer, as the reference is.")
        engine = Engine(model.engine.networks, backend)
        cases.append((model.name, engine, model.require_held_out().values[:2048]))
    results = [check_engine(*case, _list_column_subsets(case[1].networks[0])) for case in cases]

    if not options.check_only:
        for name, engine in engines.items():
            time_engine(name, engine, DenseBaseline(engine.architecture, backend))
        resnet_engine = Engine([create_paper_network(RESNET)], backend)
        time_engine(
            "ResNet, beside the paper's dense network", resnet_engine, DenseBaseline(None, backend)
        )
    sys.exit(0 if all(results) else f"Some errors exceed the limits, {ERROR_LIMITS}.")


if __name__ == "__main__":
    main()
