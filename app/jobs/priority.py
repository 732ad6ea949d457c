"""Priority for synchronous requests over jobs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

# After this wait a job computes one tile, so that continuous requests cannot starve it.
MAX_WAIT_SECONDS = 5


class PriorityGate:
    """Pauses jobs between tiles while any prioritised request is in progress."""

    def __init__(self) -> None:
        self._condition, self._request_count = threading.Condition(), 0

    @contextmanager
    def prioritize_request(self) -> Iterator[None]:
        """Make `wait_for_priority_requests` block for the duration of the `with` block."""
        with self._condition:
            self._request_count += 1
        try:
            yield
        finally:
            with self._condition:
                self._request_count -= 1
                self._condition.notify_all()

    def wait_for_priority_requests(self) -> None:
        """Block until no prioritised request is in progress, for at most `MAX_WAIT_SECONDS`."""
        with self._condition:
            self._condition.wait_for(lambda: not self._request_count, MAX_WAIT_SECONDS)
