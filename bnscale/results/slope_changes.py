"""Testing whether the strength of an edge differs between two runs, from their posterior slopes or else their rows."""

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control, t

from bnscale.results.links import get_key_columns
from bnscale.results.result import Result

MIN_DIRECTION_PROBABILITY = 0.1
MIN_DRAW_COUNT = 10


def compare_slopes(first: Result, second: Result, pairs: pd.DataFrame) -> pd.DataFrame:
    """Return `slope_a`, `slope_b` and `qvalue` for the directed `pairs` of the runs `first` and `second`.

    A change in the variance of a cause changes the reverse slope, although the mechanism is the same. A pair's
    p-value is therefore the largest among the directions that are plausible in both runs. Only the more probable of
    these directions gets a `qvalue`.
    """
    keys = get_key_columns(pairs)
    slopes = pd.DataFrame(np.nan, pairs.index, ["slope_a", "slope_b"])
    if all("coefficient" in run.tables.get("dag_samples", ()) for run in (first, second)):
        a, b = (pairs[keys].join(_summarize_slopes(run, keys), on=keys) for run in (first, second))
        variance = a["var"] * (1 + 1 / a["count"]) + b["var"] * (1 + 1 / b["count"])
        pvalues = 2 * t.sf(abs(a["mean"] - b["mean"]) / np.sqrt(variance), np.minimum(a["count"], b["count"]) - 1)
        slopes = slopes.assign(slope_a=a["mean"], slope_b=b["mean"])
    else:
        from bnscale.results.row_changes import compute_row_pvalues  # lazy: it imports Dask and Numba

        is_plausible = pairs[["probability_a", "probability_b"]].min(axis=1) >= MIN_DIRECTION_PROBABILITY
        pvalues = compute_row_pvalues(first, second, pairs[is_plausible])
    tests = pairs[keys].assign(pvalue=pvalues, weight=pairs["probability_a"] + pairs["probability_b"])
    tests = tests.dropna().sort_values("weight", ascending=False, kind="stable")
    is_swapped = (tests["source"] > tests["target"]) & (tests.get("lag", 0) == 0)
    tests.loc[is_swapped, ["source", "target"]] = tests.loc[is_swapped, ["target", "source"]].to_numpy()
    largest = tests.groupby(keys)["pvalue"].transform("max")[~tests.duplicated(keys)]
    qvalues = pd.Series(false_discovery_control(largest) if len(largest) else (), largest.index, np.float64)
    return slopes.assign(qvalue=qvalues)


def _summarize_slopes(result: Result, keys: list[str]) -> pd.DataFrame:
    slopes = result.tables["dag_samples"].groupby(keys)["coefficient"].agg(["mean", "var", "count"])
    return slopes[slopes["count"] >= max(MIN_DRAW_COUNT, MIN_DIRECTION_PROBABILITY * result.run["samples"])]
