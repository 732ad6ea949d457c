"""The memory cache of features and embeddings, with which another species costs only the head."""

import threading
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from weakref import WeakValueDictionary

from cachetools import LRUCache

# NumPy arrays or tensors, which no user of the cache may modify.
Entry = tuple[Any, ...]

# Charged for each entry, so that the number of empty entries is bounded too.
ENTRY_OVERHEAD_BYTES = 2048


def _count_bytes(entry: Entry) -> int:
    return ENTRY_OVERHEAD_BYTES + sum(int(array.nbytes) for array in entry)


class Cache:
    """A thread-safe store of at most `max_bytes`, which evicts the least recently used entry."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._entries: LRUCache[Hashable, Entry] = LRUCache(max_bytes, _count_bytes)
        self._key_locks: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()
        self._lock = threading.Lock()

    @property
    def byte_count(self) -> int:
        """The current size of the entries."""
        return int(self._entries.currsize)

    def get_key_lock(self, key: Hashable) -> AbstractContextManager[object]:
        """Return the lock that all current users of `key` share."""
        with self._lock:
            return self._key_locks.setdefault(key, threading.Lock())

    def get(self, key: Hashable) -> Entry | None:
        """Return the entry under `key`, if there is one."""
        with self._lock:
            return self._entries.get(key)

    def put(self, key: Hashable, entry: Entry) -> None:
        """Store `entry`, unless it is larger than the whole cache."""
        with self._lock:
            if _count_bytes(entry) <= self.max_bytes:
                self._entries[key] = entry


class CacheBudget:
    """One request's access to a cache, which stops once the request has used most of the cache.

    A map larger than the cache would otherwise evict its own first tiles before any later request
    could read them. A key must cover everything on which its entry depends.
    """

    # The remainder stays available to other requests.
    MAX_FRACTION = 0.75

    def __init__(self, cache: Cache | None = None) -> None:
        self._cache = cache or Cache(0)
        self._remaining_bytes = self.MAX_FRACTION * self._cache.max_bytes

    @property
    def is_exhausted(self) -> bool:
        """Whether the cache is now bypassed."""
        return self._remaining_bytes <= 0

    def lock_key(self, key: Hashable) -> AbstractContextManager[object]:
        """Return the lock to hold from `get` to `put`, so that threads compute an entry once."""
        return nullcontext() if self.is_exhausted else self._cache.get_key_lock(key)

    def get(self, key: Hashable) -> Entry | None:
        """Return the entry under `key`, if there is one and the budget is not exhausted."""
        entry = None if self.is_exhausted else self._cache.get(key)
        self._remaining_bytes -= _count_bytes(entry) if entry else 0
        return entry

    def put(self, key: Hashable, entry: Entry) -> Entry:
        """Store `entry` if the budget is not exhausted, and return it."""
        if not self.is_exhausted:
            self._cache.put(key, entry)
            self._remaining_bytes -= _count_bytes(entry)
        return entry

    def get_or_compute(self, key: Hashable, compute_entry: Callable[[], Entry]) -> Entry:
        """Return the entry under `key`, after computing and storing it if necessary."""
        with self.lock_key(key):
            return self.get(key) or self.put(key, compute_entry())
