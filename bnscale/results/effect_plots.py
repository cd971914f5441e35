"""Plotting the effects of perturbations, and estimates of total effects."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bnscale.exceptions import InputError, format_name_list, format_suggestion
from bnscale.results.links import Tables
from bnscale.results.plots import MAX_MARKED_QVALUE, check_top, create_axes, draw_heatmap

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = ["perturbation", "target", "log2_fold_change", "low", "high"]


def plot_effects(tables: Tables, effects: Any, top: int, ax: Axes | None) -> Axes:
    """Implement `Result.plot_effects`, which documents the parameters."""
    check_top(top)
    if not isinstance(effects, pd.DataFrame):
        items = [effects] if isinstance(effects, str | Mapping) else None if effects is None else list(effects)
        if items and all(isinstance(item, Mapping) for item in items):
            return _plot_total_effects(items, ax)
        effects = _select_perturbations(tables, items)
    if not set(_COLUMNS) <= set(effects.columns) or effects.empty:
        raise InputError(f"effects must have at least one row, and the columns {format_name_list(_COLUMNS)}.")
    effects = effects.drop_duplicates(["perturbation", "target"]).astype({"perturbation": str, "target": str})
    plot = _plot_one_perturbation if effects["perturbation"].nunique() == 1 else _plot_perturbations
    return plot(effects, top, ax)


def _select_perturbations(tables: Tables, names: Sequence[Any] | None) -> pd.DataFrame:
    if "perturbation_effects" not in tables:
        raise InputError("This run is not a screen. Pass effects=result.estimate_effect(source, target), or a list.")
    effects = tables["perturbation_effects"]
    if names is None:
        return effects
    known = list(effects["perturbation"].unique())
    if unknown := [str(name) for name in names if name not in known]:
        hint = format_suggestion(unknown[0], known) or " Pass a table from predict_perturbation instead."
        raise InputError(f"The screen has no perturbation of {format_name_list(unknown)}.{hint}")
    return effects[effects["perturbation"].isin(names)]


def _plot_total_effects(effects: Sequence[Any], ax: Axes | None) -> Axes:
    labels = []
    for effect in effects:
        measure = re.sub(" (?=from |per unit of )", "\n", effect["measure"], count=1)
        caveat = "" if effect["is_identified"] else ", not identified"
        labels.append(f"{measure}\n(P(path) = {effect['path_probability']:.2f}{caveat})")
    ax = ax or create_axes(7, 1 + 0.7 * len(effects))
    rows = pd.DataFrame([dict(effect) for effect in effects])
    _draw_intervals(ax, labels, rows["estimate"], rows)
    levels = " or ".join(dict.fromkeys(f"{100 * effect['level']:g}%" for effect in effects))
    ax.set_xlabel(f"total effect, with {levels} interval")
    return ax


def _plot_one_perturbation(effects: pd.DataFrame, top: int, ax: Axes | None) -> Axes:
    rows = effects.iloc[np.argsort(-_score_effects(effects).to_numpy(), kind="stable")[:top]]
    rows = rows.sort_values("log2_fold_change")
    ax = ax or create_axes(6, 1.2 + 0.22 * len(rows))
    _draw_intervals(ax, list(rows["target"]), rows["log2_fold_change"], rows)
    ax.set_xlabel(f"log2 fold change, with 95% interval\n(black: {_find_significant(rows)[1]})")
    ax.set_title(f"Largest effects of perturbing {rows['perturbation'].iloc[0]}", size=10, parse_math=False)
    return ax


def _find_significant(effects: pd.DataFrame) -> tuple[pd.Series, str]:
    """Return which of `effects` differ from 0, and the criterion."""
    if "qvalue" in effects:
        return effects["qvalue"] < MAX_MARKED_QVALUE, f"q < {MAX_MARKED_QVALUE}"
    return (effects["low"] > 0) | (effects["high"] < 0), "the interval excludes 0"


def _score_effects(effects: pd.DataFrame) -> pd.Series:
    """Return the squared `effects`. Insignificant ones only break ties, because rare genes have large, noisy ones."""
    return effects["log2_fold_change"] ** 2 * np.where(_find_significant(effects)[0], 1.0, 1e-9)


def _draw_intervals(ax: Axes, labels: list[str], estimates: pd.Series, effects: pd.DataFrame) -> None:
    rows, colors = np.arange(len(labels)), np.where(_find_significant(effects)[0], "black", "#9aa4b0").tolist()
    ax.axvline(0, color="0.7", linewidth=0.8, zorder=0)
    ax.hlines(rows, effects["low"], effects["high"], colors=colors)
    ax.scatter(estimates, rows, s=18, color=colors, zorder=3)
    ax.set_yticks(rows, labels, parse_math=False)
    ax.set_ylim(len(labels) - 0.4, -0.6)


def _plot_perturbations(effects: pd.DataFrame, top: int, ax: Axes | None) -> Axes:
    """Select the `top` perturbations, then targets, by squared off-target effects. Sort targets by their largest."""
    effects = effects.assign(square=_score_effects(effects) * (effects["perturbation"] != effects["target"]))
    selected = {}
    for column in ("perturbation", "target"):
        selected[column] = effects.groupby(column, sort=False)["square"].sum().nlargest(top).index
        effects = effects[effects[column].isin(selected[column])]
    is_significant, criterion = _find_significant(effects)
    values, marks = (
        effects.assign(value=cells).pivot(index="perturbation", columns="target", values="value")
        for cells in (effects["log2_fold_change"], is_significant.astype(float))
    )
    values = values.reindex(selected["perturbation"])
    values = values.iloc[:, np.argsort(values.abs().fillna(0).to_numpy().argmax(axis=0), kind="stable")]
    title = f"Largest effects (dot: {criterion})"
    ax = draw_heatmap(values, marks.reindex_like(values) == 1, title, "log2 fold change", ax)
    ax.set(xlabel="target", ylabel="perturbation")
    return ax
