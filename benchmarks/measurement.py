"""Baselines for speed ratios, and helpers that time calls and print Markdown tables.

This module needs only torch and NumPy.
"""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial

import torch

from dense import compute_dense_scores
from masksdm.model.inference.backend import get_backend
from masksdm.model.inference.cpu import is_onednn_usable
from masksdm.model.nn.architecture import Architecture, InputLayout
from masksdm.model.nn.network import Network

# The paper's inputs: 61 numeric variables and SatCLIP's vector.
INPUT_LAYOUT, SPECIES_COUNT = InputLayout(61, vector_sizes=(256,)), 228
DENSE_BATCH_SIZES = {"cpu": (16, 32, 64, 128, 256, 1024), "cuda": (256, 1024, 4096, 16384)}


def measure_seconds(function, repeat_count=1):
    """Return the median duration of `repeat_count` calls of `function`, in seconds."""
    durations = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def print_table_header(title, *columns):
    """Print `title` and the header of a Markdown table."""
    print(f"\n{title}\n")
    print_table_row(*columns)
    print_table_row(*["---"] * len(columns))


def print_table_row(*cells):
    """Print one row of a Markdown table."""
    print(f"| {' | '.join(cells)} |", flush=True)


def create_paper_network(architecture=None):
    """Return a network for the paper's inputs, with random weights, which do not affect speed."""
    torch.manual_seed(0)
    architecture = architecture or Architecture()
    return Network(
        input_layout=INPUT_LAYOUT, species_count=SPECIES_COUNT, architecture=architecture
    )


def count_flop_per_cell(variable_count, *, shared_tokens=False):
    """Return the operations in the matrix products of the paper's network, with one mask token.

    `shared_tokens` excludes the tokenizer and the first projection, which cells can share.
    """
    architecture, token_count = Architecture(), variable_count + 1
    width, hidden_size = architecture.token_size, architecture.hidden_size
    per_block = 4 * width**2 + 2 * width * hidden_size + 2 * token_count * width
    # The last layer runs once per cell, after pooling.
    total = (
        token_count * architecture.block_count * per_block - variable_count * width * hidden_size
    )
    if shared_tokens:
        return 2 * (total - token_count * 3 * width**2)
    return 2 * (total + variable_count * 2 * architecture.frequency_count * width)


class DenseBaseline:
    """The dense baseline at its best batch size, with its inputs already on the device.

    Args:
        architecture: A transformer's. By default, the paper's.
        backend: By default, `get_backend()`.
    """

    def __init__(self, architecture=None, backend=None):
        self.device = (backend or get_backend()).device
        self.network = create_paper_network(architecture).to(self.device)
        self.batch_sizes = DENSE_BATCH_SIZES[self.device.type]
        shape = 2 * max(self.batch_sizes), sum(INPUT_LAYOUT.sizes)
        self.values = torch.randn(shape, device=self.device)

    @cached_property
    def batch_size(self):
        """The fastest of `batch_sizes`."""
        self._score_values(self.batch_sizes[0])
        return min(
            self.batch_sizes, key=lambda size: measure_seconds(partial(self._score_values, size), 2)
        )

    def measure_rate(self):
        """Measure and return the cells per second."""
        return len(self.values) / measure_seconds(partial(self._score_values, self.batch_size), 3)

    def _score_values(self, batch_size):
        scores = [
            compute_dense_scores(self.network, batch) for batch in self.values.split(batch_size)
        ]
        scores[-1][-1].cpu()  # Waits for the device.


def measure_cpu_peak():
    """Return the highest float32 FLOP/s of any matrix product, with one running on each core."""
    core_count = torch.get_num_threads()
    products = [lambda inputs, weight, output: output.addmm_(inputs, weight.T)]
    if is_onednn_usable():
        linear = torch.ops.mkldnn._linear_pointwise
        products.append(lambda inputs, weight, _: linear(inputs, weight, None, "none", [], ""))

    def measure_rate(product, m, k, n, _):
        arguments = torch.randn(m, k), torch.randn(n, k), torch.zeros(m, n)
        return 2 * m * k * n / measure_seconds(partial(product, *arguments), 40)

    with ThreadPoolExecutor(core_count, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        return max(
            sum(pool.map(partial(measure_rate, product, *shape), range(core_count)))
            for product in products
            for shape in [(1280, 192, 576), (320, 192, 576), (1024, 1024, 1024)]
        )
