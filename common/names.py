"""Normalisation of names, and their formatting in messages."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence


def normalize_variable_name(name: str) -> str:
    """Return the canonical form of a variable, group or column name.

    For example, `Cover tree-layer` becomes `cover_tree_layer`.
    """
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_")


def normalize_species_name(name: str) -> str:
    """Return the lookup key of a species name. It ignores case and treats `_` as a space."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def format_name_list(names: Iterable[str], *, limit: int = 80) -> str:
    """Return the first `limit` names and the count of the others, or "none" if there are none."""
    items = list(names)
    suffix = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return (", ".join(items[:limit]) or "none") + suffix


def suggest_names(name: str, known_names: Iterable[str]) -> str:
    """Return the three of `known_names` that are most similar to `name`, as text for a message."""
    by_key = {normalize_species_name(known_name): known_name for known_name in known_names}
    keys = difflib.get_close_matches(normalize_species_name(name)[:100], by_key, n=3, cutoff=0)
    return format_name_list(by_key[key] for key in keys)


def split_names(name_lists: Iterable[str]) -> list[str]:
    """Split comma-separated lists of variable, group or column names, and normalise each name."""
    return [
        normalize_variable_name(name)
        for name_list in name_lists
        for name in name_list.split(",")
        if name.strip()
    ]


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Return `rows` as lines of text with left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
