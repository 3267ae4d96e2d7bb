"""Large batches cut into chunks, so that memory stays small.

The size of a chunk can change the order of a sum, and so its last digits. Where it would also change a random stream,
the caller keeps a size of its own, since a seed must always give the same result.
"""

from collections.abc import Iterator

#: The numbers in the largest array of a chunk: 16 MB, at which Python's cost for each chunk no longer shows.
MEMORY_BUDGET = 1 << 21


def slices(count: int, step: int) -> Iterator[slice]:
    """`count` items, `step` at a time."""
    return (slice(first, min(first + step, count)) for first in range(0, count, step))


def chunk_size(each: int, budget: int = MEMORY_BUDGET) -> int:
    """How many items of `each` numbers apiece fit the budget: at least one."""
    return max(1, budget // max(1, each))


def chunks(count: int, each: int, budget: int = MEMORY_BUDGET) -> Iterator[slice]:
    """`count` items of `each` numbers apiece, in slices that fit the budget."""
    return slices(count, chunk_size(each, budget))
