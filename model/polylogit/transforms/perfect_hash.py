"""A fixed table from integers to integers, in which a whole array is looked up with no search.

It is "hash and displace": keys fall into small buckets, and each bucket has a multiplier under which its keys
hash to slots that no other key has.
"""

from random import Random

import numpy as np

from polylogit.values.table import Array

MAX_BUCKET_KEYS = 12  # a multiplier suits a larger bucket too seldom
MIN_SLOTS_PER_KEY = 2


class PerfectHash:
    def __init__(self, keys: Array, values: Array, default: int) -> None:
        """Build the table from int64 keys and values. A key that is given twice has its first value.

        No key may be 0, or have only its top bits set: multipliers could not move it to a free slot.
        """
        keys, firsts = np.unique(keys, return_index=True)
        bits = (MIN_SLOTS_PER_KEY * len(keys) + 1).bit_length()
        # NumPy takes an array as an operand faster than it takes an int.
        self._shift = np.array(64 - bits)
        self._default = np.array(default)
        self._buckets = np.array(_bucket_count(keys))
        self._multipliers = np.zeros(self._buckets, np.int64)
        # A free slot leads to the entry that is appended here.
        self._keys = np.append(keys, 0)
        self._values = np.append(values[firsts], default)
        self._entries = np.full(1 << bits, len(keys))
        self._fill(keys)

    def get(self, keys: Array) -> Array:
        entries = self._entries[self._slots(keys)]
        values: Array = self._values[entries]
        np.putmask(values, self._keys[entries] != keys, self._default)
        return values

    def _slots(self, keys: Array) -> Array:
        """Hash to the top bits of a product that overflows. A negative slot counts from the end."""
        slots: Array = self._multipliers[keys % self._buckets]
        slots *= keys
        slots >>= self._shift
        return slots

    def _fill(self, keys: Array) -> None:
        """Give each key a slot. The waiting buckets all try one multiplier, and those it suits keep it."""
        random = Random(0)
        free = len(keys)
        waiting = np.arange(len(keys))
        while len(waiting):
            buckets = keys[waiting] % self._buckets
            self._multipliers[buckets] = random.getrandbits(63) | 1
            slots = self._slots(keys[waiting])
            is_free = self._entries[slots] == free
            self._entries[slots[is_free]] = waiting[is_free]
            is_placed = self._entries[slots] == waiting
            has_failed = np.isin(buckets, buckets[~is_placed])
            self._entries[slots[is_placed & has_failed]] = free
            waiting = waiting[has_failed]


def _bucket_count(keys: Array) -> int:
    count = len(keys) | 1
    while np.bincount(keys % count, minlength=1).max() > MAX_BUCKET_KEYS:
        count += 2
    return count
