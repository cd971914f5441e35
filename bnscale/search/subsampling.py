"""Row subsampling for the search. Counting time is linear in the rows, and most of a DAG shows in a few thousand."""

from dataclasses import replace

from bnscale.scores.local_models.discrete import DiscreteModel
from bnscale.scores.problem import Problem

SUBSAMPLE_ROW_COUNT = 1 << 14
MIN_ROWS_TO_SUBSAMPLE = 4 * SUBSAMPLE_ROW_COUNT


def is_tall(row_count: int, has_continuous: bool) -> bool:
    """Return whether to subsample `row_count` rows; never if the table `has_continuous` variables."""
    return row_count > MIN_ROWS_TO_SUBSAMPLE and not has_continuous


def subsample_problem(problem: Problem) -> Problem:
    """Return `problem` on a fixed random sample of its rows if it is tall, and otherwise `problem` itself."""
    if isinstance(model := problem.local_model, DiscreteModel) and is_tall(model.row_count, False):
        return replace(problem, local_model=model.subsample_rows(SUBSAMPLE_ROW_COUNT))
    return problem
