"""Bounded concurrent stages for pipelines."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_with_prefetch(
    executor: Executor,
    function: Callable[[Item], Result],
    items: Iterable[Item],
    prefetch_count: int,
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items` in order, computed on `executor`.

    Unlike `Executor.map`, this keeps at most `prefetch_count` items submitted and unconsumed. The
    bound limits memory use and lets callers that share `executor` interleave their work.
    """
    pending: deque[Future[Result]] = deque()
    for item in items:
        pending.append(executor.submit(function, item))
        if len(pending) == prefetch_count:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
