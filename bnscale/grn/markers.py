"""Tests which regulators' activities mark each group of samples, from sums that do not grow with the samples."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from bnscale._utils.arrays import FloatArray
from bnscale.exceptions import InputError

MAX_GROUPS = 500


class _Comparison(NamedTuple):
    mean: FloatArray
    difference: FloatArray
    variance: FloatArray  # of the difference
    degrees_of_freedom: FloatArray
    unit_count: float


class ActivitySums:
    """Accumulates the count, sum and sum of squares of the activities for each combination of group and donor."""

    def __init__(self) -> None:
        self._sums: pd.DataFrame | None = None
        self._has_donors = False

    def add(self, activity: pd.DataFrame, groups: pd.Series, donors: pd.Series | None) -> None:
        """Add the rows of `activity`, labeled by `groups` and `donors`. A row with a null is omitted."""
        values = activity.reset_index(drop=True).astype(np.float64).dropna()
        terms = pd.concat({"count": values * 0 + 1, "sum": values, "squares": values**2}, axis=1)
        self._has_donors = donors is not None
        sums = terms.groupby([groups, pd.Series("", groups.index) if donors is None else donors]).sum()
        self._sums = sums if self._sums is None else self._sums.add(sums, fill_value=0.0)
        if len(self._sums.index.unique(0)) > MAX_GROUPS:
            raise InputError(f"group_by: {groups.name!r} has over {MAX_GROUPS} values. Use a cell type or a condition.")

    def test_groups(self) -> pd.DataFrame:
        """Compare each group with all other samples. Return a row for each group and regulator, best marker first."""
        sums = self._sums
        if sums is None or len(groups := sums.index.unique(0)) < 2:
            raise InputError("The group_by column needs at least 2 different values.")
        by_donor, total = sums.groupby(level=1).sum(), sums.sum()
        tables = []
        with np.errstate(divide="ignore", invalid="ignore"):
            deviations = np.sqrt(_compute_mean_variance(total)[1])
            for group in sorted(groups, key=lambda label: (not label.isdigit(), label.zfill(20 * label.isdigit()))):
                inside = sums.loc[group].reindex(by_donor.index, fill_value=0.0)
                test = (_compare_donors if self._has_donors else _compare_samples)(inside, by_donor - inside)
                statistic = test.difference / np.sqrt(test.variance)
                columns = {
                    "group": group,
                    "regulator": sums["sum"].columns,
                    "mean": test.mean,
                    "difference": test.difference,
                    "effect_size": test.difference / deviations,
                    "statistic": statistic,
                    "pvalue": 2 * stats.t.sf(np.abs(statistic), test.degrees_of_freedom),
                    "qvalue": np.nan,
                    "unit": "donor" if self._has_donors else "sample",
                    "unit_count": int(test.unit_count),
                    "sample_count": int(inside["count"].iloc[:, 0].sum()),
                }
                tables.append(pd.DataFrame(columns).sort_values("effect_size", ascending=False, kind="stable"))
        table = pd.concat(tables, ignore_index=True)
        if (is_tested := table["pvalue"].notna()).any():
            table.loc[is_tested, "qvalue"] = stats.false_discovery_control(table.loc[is_tested, "pvalue"])
        return table


def _compute_mean_variance(sums: pd.Series) -> tuple[FloatArray, FloatArray]:
    count, total, squares = (sums[term].to_numpy() for term in ("count", "sum", "squares"))
    return total / count, np.maximum(squares - total**2 / count, 0.0) / (count - 1)


def _compute_welch_freedom(variances: list[FloatArray], counts: list[float]) -> FloatArray:
    """Return the Welch-Satterthwaite degrees of freedom for two means with `variances`, of `counts` units."""
    return (variances[0] + variances[1]) ** 2 / (
        variances[0] ** 2 / (counts[0] - 1) + variances[1] ** 2 / (counts[1] - 1)
    )


def _compare_samples(inside: pd.DataFrame, outside: pd.DataFrame) -> _Comparison:
    """Welch's t-test."""
    (mean, variance), (other_mean, other_variance) = (_compute_mean_variance(sums.sum()) for sums in (inside, outside))
    counts = [sums["count"].iloc[:, 0].sum() for sums in (inside, outside)]
    variances = [variance / counts[0], other_variance / counts[1]]
    freedom = _compute_welch_freedom(variances, counts)
    return _Comparison(mean, mean - other_mean, variances[0] + variances[1], freedom, counts[0])


def _compare_donors(inside: pd.DataFrame, outside: pd.DataFrame) -> _Comparison:
    """A t-test of the donors' means: paired if every donor is on both sides, and Welch's if none is.

    In between, the degrees of freedom are interpolated as by Derrick, Toher and White (2017).
    """
    means, errors, is_present = [], [], []
    for sums in (inside, outside):
        is_present.append(present := sums["count"].iloc[:, 0].to_numpy() > 0)
        donor_means, count = (sums["sum"] / sums["count"]).to_numpy(), present.sum()
        means.append(donor_means[present].mean(axis=0))
        errors.append(np.where(present[:, None], donor_means - means[-1], 0.0) / np.sqrt(count * (count - 1)))
    counts, paired_count = [present.sum() for present in is_present], (is_present[0] & is_present[1]).sum()
    welch_freedom = _compute_welch_freedom([(error**2).sum(axis=0) for error in errors], counts)
    unpaired_fraction = 1 - 2 * paired_count / sum(counts)
    freedom = paired_count - 1 + unpaired_fraction * (welch_freedom - paired_count + 1)
    return _Comparison(means[0], means[0] - means[1], ((errors[0] - errors[1]) ** 2).sum(axis=0), freedom, counts[0])
