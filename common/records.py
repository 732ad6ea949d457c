"""Explicit mappings between dataclasses and the keys under which they are stored."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

Record = TypeVar("Record")


class RecordFormat(Generic[Record]):
    """The stored keys of one dataclass. Renaming an attribute does not change a stored key.

    Args:
        record_type: The dataclass.
        **attribute_names: The attribute that each stored key holds, in the stored order.
    """

    def __init__(self, record_type: Callable[..., Record], /, **attribute_names: str) -> None:
        self.record_type, self.attribute_names = record_type, attribute_names

    def encode(self, record: Record) -> dict[str, Any]:
        """Return the attributes of `record` by stored key."""
        return {key: getattr(record, name) for key, name in self.attribute_names.items()}

    def decode(self, stored: Mapping[str, Any]) -> Record:
        """Return the record whose attributes `stored` holds by stored key."""
        return self.record_type(**{self.attribute_names[key]: stored[key] for key in stored})
