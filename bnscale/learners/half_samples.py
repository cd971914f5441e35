"""The assignment of half-samples to tasks."""

from bnscale.exceptions import InputError
from bnscale.learners.base import LearnerContext
from bnscale.stats.resampling import HalfSample

MIN_BAGGING_ROWS = 4
_MAX_HALVES_PER_TASK = 16
_PRODUCTS_PER_TASK = 2_500_000_000  # about a tenth of a second
_ROWS_PER_SCORE = 1000  # scoring a pair of variables costs about as much as multiplying this many rows


def choose_batch_size(context: LearnerContext) -> int:
    """Return the half-samples for each task of `context`: one of a small table is faster than Dask's scheduling."""
    pair_count = max(int(context.constraints.nodes["may_be_parent"].sum()) * context.variable_count, 1)
    products = pair_count * max(context.variables.row_count, _ROWS_PER_SCORE)
    return max(min(_PRODUCTS_PER_TASK // products, _MAX_HALVES_PER_TASK), 1)


def batch_half_samples(context: LearnerContext, purpose: str, indices: range) -> list[list[HalfSample]]:
    """Group the half-samples `indices` into tasks, by the table alone, so that sums round alike on any cluster."""
    halves, size = [HalfSample(context.seed, purpose, index) for index in indices], choose_batch_size(context)
    return [halves[start : start + size] for start in range(0, len(halves), size)]


def check_bagging_rows(row_count: int) -> None:
    """Raise an InputError if `row_count` rows are too few to split in half."""
    if row_count < MIN_BAGGING_ROWS:
        raise InputError(f"Bagging needs at least {MIN_BAGGING_ROWS} rows, not {row_count}. Check data.orientation.")
