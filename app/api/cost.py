"""Conversion of a request's estimated cost to a duration, and the check of `--max-work`."""

import time
from functools import lru_cache

import numpy as np

from masksdm.app.config import Limits
from masksdm.common import get_column_indices
from masksdm.model.checkpoint import Model

TIMED_VARIABLE_COUNT = 19


@lru_cache(maxsize=64)
def measure_throughput(model: Model) -> float:
    """Return the units of cost per second, timed once on half a batch for each backend worker."""
    engine, variables = model.engine, model.card.variables
    names = [variable.name for variable in variables[:TIMED_VARIABLE_COUNT]]
    columns, row_cost = get_column_indices(variables, names), engine.estimate_row_cost(len(names))
    token_count = engine.backend.worker_count * engine.backend.batch_token_count // 2
    row_count = max(1, token_count // row_cost)
    values = np.random.default_rng(0).random((row_count, len(columns)), dtype=np.float32)
    engine.predict(values[:64], columns, [0])  # The first call is slow.
    start_time = time.perf_counter()
    engine.predict(values, columns, [0])
    return row_count * row_cost / (time.perf_counter() - start_time)


def check_cost(limits: Limits, model: Model, estimated_cost: int, remedy: str) -> None:
    """Raise `TooLargeError`, with the duration and `remedy`, if the cost exceeds `max_work`."""
    if estimated_cost > limits.max_work:
        duration = describe_duration(estimated_cost / measure_throughput(model))
        limits.check("max_work", estimated_cost, f"{duration} {remedy}")


def describe_duration(seconds: float) -> str:
    """Return a sentence that gives `seconds` in the largest unit of which it holds at least two."""
    units = (3600, "hours"), (60, "minutes")
    size, name = next((unit for unit in units if seconds >= 2 * unit[0]), (1, "seconds"))
    return f"It would take about {max(2, round(seconds / size)):,} {name} on this server."
