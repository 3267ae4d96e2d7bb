"""Large batches cut into chunks, so that memory stays small."""

from collections.abc import Iterator


def slices(count: int, step: int) -> Iterator[slice]:
    """`count` items, `step` at a time."""
    return (slice(first, first + step) for first in range(0, count, step))
