"""The protocol of a statistic that is computed shard by shard."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

Batch = TypeVar("Batch", contravariant=True)
State = TypeVar("State")
Value = TypeVar("Value", covariant=True)


class Statistic(Protocol[Batch, State, Value]):
    """A reduction over rows. Instances are sent with every task, so they hold parameters and no data."""

    def chunk(self, batches: Iterable[Batch]) -> State:
        """Return the partial state of the `batches` that one task reads."""

    def combine(self, first: State, second: State) -> State:
        """Merge the states of adjacent rows without modifying `first` or `second`: Dask may reuse them."""

    def finalize(self, state: State) -> Value:
        """Convert the `state` of all rows to the result."""

    def estimate_memory(self) -> int:
        """Return the size of one state in bytes."""
