import numpy as np
import pytest

from bnscale.stats.resampling import HalfSample
from tests.support import build_run_context, make_gaussian_frame

pytestmark = pytest.mark.usefixtures("client")


def compute_half_grams(frame, **settings):
    statistics = build_run_context(frame, method={"name": "bagged"}, **settings).statistics.resident.result()
    return statistics, [statistics.select_half(HalfSample(0, "bag", number)).compute_gram() for number in (4, 5)]


@pytest.mark.parametrize(("rows", "has_blocks"), [(60, False), (6000, True)])
def test_two_halves_make_the_whole_and_each_spans_a_sorted_table(rows, has_blocks):
    frame = make_gaussian_frame(3, rows).sort_values("x0")
    statistics, (first, second) = compute_half_grams(frame)
    assert bool(statistics.gram_slices) == has_blocks
    assert first.row_count + second.row_count == rows
    assert first.row_count == pytest.approx(rows / 2, rel=0.05)
    shift = first.moments.compute_shift(second.moments)
    between = np.outer(shift, shift) * first.row_count * second.row_count / rows
    assert first.scatter + second.scatter + between == pytest.approx(frame.cov().to_numpy() * (rows - 1))
    assert abs(shift[0]) < 6 / np.sqrt(rows)


@pytest.mark.parametrize("rows", [60, 6000])
def test_groups_are_resampled_whole(rows):
    frame = make_gaussian_frame(2, rows)
    donors = np.random.default_rng(1).integers(4, size=rows)
    frame["from_first_donor"] = 0.5 + (donors == 0)
    _, halves = compute_half_grams(frame.assign(donor=donors), annotations={"groups": "donor"}, model={"score": "bge"})
    assert sorted(half.moments.squares[2] > 1e-9 for half in halves) == [False, True]
