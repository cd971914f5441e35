"""The data of the convergence charts, which `html` renders as SVG and `plots` with matplotlib."""

from dataclasses import dataclass

import numpy as np

from bnscale._utils.arrays import FloatArray
from bnscale.results.links import RunRecord, Tables

LINE_COLORS = ("#1d6fb8", "#e08a00", "#178a64", "#a5539b", "#5d6773", "#cf4a1f")
_MAX_CHAINS = 12
_BIN_COUNT = 20

_Lines = dict[str, tuple[FloatArray, FloatArray]]  # x and y values, by label


@dataclass(frozen=True)
class ConvergenceChart:
    title: str
    caption: str  # describes the chart of a converged run
    x_label: str
    y_label: str
    lines: _Lines
    y_range: tuple[float, float]
    warm_up: float = 0.0  # x values up to this are shaded
    tolerance: float | None = None


def build_convergence_charts(tables: Tables, run: RunRecord) -> list[ConvergenceChart]:
    """The list is empty for a run that did not sample."""
    tolerance, charts = run["config"]["method"]["tolerance"], []
    columns = tables["trace"].columns if len(tables.get("trace", ())) else ()
    if "log_weight" in columns:
        charts.append(_build_trace_chart(tables, run["diagnostics"]["warm_up_steps"]))
    if "rms_mcse" in columns:
        bag_counts, errors = tables["trace"][["bags", "rms_mcse"]].to_numpy(float).T
        caption = "The error should fall below the tolerance, roughly as the square root of the number of bags."
        lines = {"typical": (bag_counts, errors)}
        charts.append(_build_error_chart("Error as bags were added", caption, "bags", lines, tolerance))
    if "edges" in tables and tables["edges"]["mcse"].any():
        caption = "How far a probability would move with another seed. Those near 0 and 1 move least."
        lines = _bin_errors_by_probability(tables)
        charts.append(_build_error_chart("Error of the edge probabilities", caption, "probability", lines, tolerance))
    return charts


def _build_trace_chart(tables: Tables, warm_up: int) -> ConvergenceChart:
    chains, sweeps, log_posteriors = tables["trace"][["chain", "sweep", "log_weight"]].to_numpy(float).T
    log_posteriors = log_posteriors - log_posteriors.max()
    lines = {
        f"chain {chain + 1:.0f}": (sweeps[chains == chain], log_posteriors[chains == chain])
        for chain in np.unique(chains)[:_MAX_CHAINS]
    }
    # The y range excludes the warm-up, whose low initial values would compress the rest of the trace.
    y_range = min(1.1 * log_posteriors[sweeps >= min(warm_up, sweeps.max())].min(), -1.0), 0.0
    title, y_label = "Score of each chain's graph", "log weight, below the highest"
    caption = "After the shaded warm-up the chains should wander through the same band, with no drift."
    return ConvergenceChart(title, caption, "sweep", y_label, lines, y_range, warm_up=warm_up)


def _bin_errors_by_probability(tables: Tables) -> _Lines:
    """Return the root mean square and the maximum of `mcse` in each nonempty bin of `probability`."""
    edges = tables["edges"]
    probabilities, errors = edges.loc[edges["probability"] > 0, ["probability", "mcse"]].to_numpy().T
    bins = np.minimum(probabilities * _BIN_COUNT, _BIN_COUNT - 1).astype(int)
    counts, max_errors = np.bincount(bins, minlength=_BIN_COUNT), np.zeros(_BIN_COUNT)
    np.maximum.at(max_errors, bins, errors)
    nonempty = np.flatnonzero(counts)
    rms_errors = np.sqrt(np.bincount(bins, errors**2, _BIN_COUNT)[nonempty] / counts[nonempty])
    centers = (nonempty + 0.5) / _BIN_COUNT
    return {"typical": (centers, rms_errors), "largest": (centers, max_errors[nonempty])}


def _build_error_chart(title: str, caption: str, x_label: str, lines: _Lines, tolerance: float) -> ConvergenceChart:
    y_max = 1.1 * max(tolerance, *(errors.max() for _, errors in lines.values()))
    return ConvergenceChart(title, caption, x_label, "Monte Carlo error", lines, (0.0, y_max), tolerance=tolerance)
