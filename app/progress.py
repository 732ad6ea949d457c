"""Callbacks through which workflows report progress, with silent and terminal implementations.

Workflows default to the silent ones. Only entry points pass the terminal ones.
"""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from tqdm import tqdm

MessageCallback = Callable[[str], object]
# Receives the fraction of the work completed since the last call. It may raise to cancel the work.
ProgressCallback = Callable[[float], object]
# Receives the title of one stage of a workflow, and provides that stage's callback.
ProgressTracker = Callable[[str], AbstractContextManager[ProgressCallback]]


def ignore_message(message: object) -> None:
    """Discard a message or a progress fraction."""


def ignore_progress(title: str) -> AbstractContextManager[ProgressCallback]:
    """Provide a progress callback that does nothing."""
    return nullcontext(ignore_message)


def print_message(message: str) -> None:
    """Print `message` above any progress bar, and flush it so that a log file has it at once."""
    tqdm.write(message)
    sys.stdout.flush()


class _LineWriter(io.StringIO):
    """Prints each redraw of a progress bar as a separate line."""

    def write(self, text: str) -> int:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)
        return len(text)


@contextmanager
def show_progress(title: str) -> Iterator[ProgressCallback]:
    """Provide a callback that draws a bar on a terminal, and otherwise logs periodic lines."""
    is_terminal = sys.stderr.isatty()
    with tqdm(
        desc=title,
        total=1,
        bar_format="{desc} {percentage:3.0f}% " + "|{bar}| " * is_terminal + "{remaining} left",
        file=None if is_terminal else _LineWriter(),
        delay=0 if is_terminal else 2,
        mininterval=0.1 if is_terminal else 10,
        miniters=0,
        leave=False,
    ) as bar:
        yield lambda fraction: bar.update(min(fraction, 1 - bar.n))
