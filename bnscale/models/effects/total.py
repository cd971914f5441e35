"""The total effect of one variable on another, averaged over the DAGs of a run that have a path between them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bnscale.exceptions import InputError, format_suggestion
from bnscale.models.cpd import Value
from bnscale.models.effects.graphs import (
    Adjustment,
    SlopesByChild,
    compute_path_sum,
    find_adjustment,
    find_ancestors,
    find_descendants,
    iter_run_dags,
    list_nonlinear_edges,
    list_plausible_tables,
    list_product_terms,
)
from bnscale.models.effects.mixture import is_identified, list_answers, summarize_mixture
from bnscale.models.effects.regression import Contrast, EffectRequest, Estimate, estimate_contrasts
from bnscale.models.effects.report import Effect
from bnscale.models.row_sample import RowSample, submit_row_sample
from bnscale.models.run_data import make_run_table_config, open_run_table
from bnscale.models.structure import (
    DagSpec,
    Edge,
    find_spline_edges,
    is_transformed,
    needs_preprocessing,
    read_dag_spec,
)

MAX_REGRESSION_COUNT = 200
MAX_FACTOR_PROXIES = 30

Estimates = Mapping[Contrast, Sequence[Sequence[Estimate]]]  # for each adjustment, equally weighted components


@dataclass(frozen=True)
class _Paths:
    """The directed paths from `source` to `target` in a run's DAGs."""

    source: str
    target: str
    sums: Mapping[Adjustment, list[float]]  # each DAG's product of slopes, most probable adjustment first
    probability: float
    reverse_probability: float

    @property
    def regressed(self) -> list[Adjustment]:
        return list(self.sums)[:MAX_REGRESSION_COUNT]


def estimate_effect(
    result: Any, source: str, target: str, data: Any, values: Sequence[Value] | None, state: Value | None,
    level: float, settings: Mapping[str, Any],
) -> Effect:  # fmt: skip
    """Implement `Result.estimate_effect`, which describes the parameters."""
    best = read_dag_spec(result)
    _check_arguments(best, source, target, values, level)
    paths = _find_paths(iter_run_dags(result, best), source, target)
    data = best.run_data if data is None and "data.path" not in settings else data
    has_rows = data is not None or "data.path" in settings or bool(best.run_config["data"]["path"])
    is_linear = set(best.kinds.values()) == {"continuous"} and not list_nonlinear_edges(result)
    has_slopes = is_linear and "coefficient" in result.tables.get("dag_samples", ()) and values is state is None
    uses_slopes = has_slopes and (bool(best.model.loadings) or not has_rows)
    estimates: Estimates
    if uses_slopes or not paths.sums:
        draws = [[Estimate(value, 0.0, 1.0) for value in sums] for sums in paths.sums.values()]
        estimates = {Contrast(None, None, None): draws}
    else:
        request = _build_request(result, best, source, target, values, state)
        (outcome,) = _run_regressions(best, [(request, paths.regressed)], data, settings)
        if isinstance(outcome, InputError):
            raise outcome
        estimates = outcome
    return _summarize_effect(result, best, paths, estimates, level, uses_slopes=uses_slopes)


def estimate_effects(
    result: Any, best: DagSpec, pairs: Iterable[Edge], max_regression_count: int
) -> dict[Edge, Effect]:
    """Return the effects of the (source, target) `pairs` in `result`, whose best DAG is `best`, from its own table.

    Pairs are taken in order until they need `max_regression_count` regressions. Unanswerable ones are omitted. With a
    nominal source or target, the `estimate` and `measure` are those of the contrast that is largest in magnitude.
    """
    dags, selected, regression_count = list(iter_run_dags(result, best)), list[_Paths](), 0
    for pair in pairs:
        if regression_count < max_regression_count and (paths := _find_paths(dags, *pair)).sums:
            selected.append(paths)
            regression_count += len(paths.regressed)
    jobs = [(_build_request(result, best, item.source, item.target, None, None), item.regressed) for item in selected]
    outcomes = _run_regressions(best, jobs, best.run_data, {}) if jobs else []
    return {
        (paths.source, paths.target): _summarize_effect(result, best, paths, estimates, 0.95, selects_largest=True)
        for paths, estimates in zip(selected, outcomes, strict=True)
        if not isinstance(estimates, InputError)
    }


def _find_paths(dags: Iterable[SlopesByChild], source: str, target: str) -> _Paths:
    path_sums, dag_count, reverse_count = defaultdict[Adjustment, list[float]](list), 0, 0
    for dag in dags:
        dag_count += 1
        if adjustment := find_adjustment(dag, source, target):
            path_sums[adjustment].append(compute_path_sum(dag, source, target))
        else:
            reverse_count += target in find_ancestors(dag, source)
    sums = dict(sorted(path_sums.items(), key=lambda item: -len(item[1])))
    return _Paths(source, target, sums, sum(map(len, sums.values())) / dag_count, reverse_count / dag_count)


def _summarize_effect(
    result: Any, best: DagSpec, paths: _Paths, estimates: Estimates, level: float, *, uses_slopes: bool = False,
    selects_largest: bool = False,
) -> Effect:  # fmt: skip
    notes = [] if result.run["converged"] else ["The run did not converge, so the probabilities are unreliable."]
    if best.model.loadings:
        notes.append("The run found hidden factors. The adjustment set is valid only together with them.")
    if needs_preprocessing(best.run_config) or (uses_slopes and is_transformed(best.run_config)):
        notes.append("The units are those of the run's preprocessed values.")
    adjustments = list(paths.sums) if uses_slopes else paths.regressed
    counts = np.array([len(paths.sums[key]) for key in adjustments], np.float64)
    weights = counts / max(counts.sum(), 1)
    contrasts = [
        contrast._asdict() | summarize_mixture(components, weights, level) for contrast, components in estimates.items()
    ]
    index = int(np.argmax([abs(contrast["estimate"]) for contrast in contrasts])) if selects_largest else -1
    main, source, target = list(estimates)[index], paths.source, paths.target
    answers = list_answers(adjustments, estimates[main], weights, paths.probability, level)
    summary = summarize_mixture(estimates[main], weights, level)
    return Effect(
        source, target, _describe_measure(source, target, main), summary["estimate"], summary["low"], summary["high"],
        level, paths.probability, paths.reverse_probability, is_identified(answers),
        next((answer["adjustment_set"] for answer in answers if answer["adjustment_set"] is not None), []),
        answers, contrasts, notes,
    )  # fmt: skip


def _check_arguments(best: DagSpec, source: str, target: str, values: Sequence[Value] | None, level: float) -> None:
    for name in (source, target):
        if name not in best.parents:
            raise InputError(f"The run has no variable {name!r}.{format_suggestion(str(name), best.parents)}")
    if source == target:
        raise InputError(f"source and target are both {source!r}. Name two different variables.")
    if values is not None and (isinstance(values, str) or len(values) != 2):
        raise InputError(f"values must be two values of {source!r}, not {values!r}.")
    if not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, not {level}.")


def _build_request(
    result: Any, best: DagSpec, source: str, target: str, values: Sequence[Value] | None, state: Value | None
) -> EffectRequest:
    # A curve anywhere upstream of the target can bend the regression on any variable upstream of that curve.
    relevant = find_ancestors(best.parents, target) | find_ancestors(best.parents, source)
    splines = {edge for table in list_plausible_tables(result) for edge in find_spline_edges(result, table)}
    ends = {end for edge in splines if relevant.issuperset(edge) for end in edge}
    curved = set().union(*(find_ancestors(best.parents, end) for end in ends))
    if is_transformed(best.run_config) and not needs_preprocessing(best.run_config):
        curved = set(best.parents)
    elif ends:
        curved.add(source)
    evidence = result.run.get("model", {}).get("evidence", {})
    has_outliers = bool(evidence.get("outlier_rows") or evidence.get("outlier_cells"))
    return EffectRequest(source, target, values, state, best.model.ordinal, curved, has_outliers)


def _run_regressions(
    best: DagSpec, jobs: Sequence[tuple[EffectRequest, Sequence[Adjustment]]], data: Any, settings: Mapping[str, Any]
) -> list[Estimates | InputError]:
    """Run a task for each of `jobs`, on one sample of the rows. A job that the rows cannot answer gives its error."""
    jobs = [(request, _complete_adjustments(best, request, adjustments)) for request, adjustments in jobs]
    names = {name for request, _ in jobs for name in (request.source, request.target)}
    names |= {name for _, adjustments in jobs for key in adjustments for name in key.covariates}
    config = make_run_table_config(best.run_config, data, settings, needs_preprocessing(best.run_config))
    with open_run_table(config, data) as table:
        sample = submit_row_sample(table, sorted(names), best.kinds, best.transforms)
        return table.executor.gather(list(table.executor.map_tasks(_run_job, ((sample, *job) for job in jobs))))


def _run_job(sample: RowSample, request: EffectRequest, adjustments: Sequence[Adjustment]) -> Estimates | InputError:
    try:
        estimates = estimate_contrasts(sample, request, adjustments)
    except InputError as error:
        return error
    return {contrast: [[estimate] for estimate in by_adjustment] for contrast, by_adjustment in estimates.items()}


def _complete_adjustments(best: DagSpec, request: EffectRequest, adjustments: Sequence[Adjustment]) -> list[Adjustment]:
    """Add the product terms, and the variables that load on the hidden factors, which substitute for those."""
    excluded = find_descendants(best.parents, request.source) | {request.target}
    by_loading = sorted(best.model.loadings, key=lambda edge: -abs(best.model.loadings[edge]))
    proxies = list(dict.fromkeys(name for _, name in by_loading if name not in excluded))[:MAX_FACTOR_PROXIES]
    return [
        adjustment._replace(
            covariates=tuple(sorted({*adjustment.covariates, *proxies} - adjustment.causal_nodes)),
            products=tuple(list_product_terms(best, request.source, adjustment)),
        )
        for adjustment in adjustments
    ]


def _describe_measure(source: str, target: str, contrast: Contrast) -> str:
    outcome = f"the mean of {target}" if contrast.state is None else f"P({target} = {contrast.state})"
    change = (
        f"per unit of {source}" if contrast.start is None else f"from {source} = {contrast.start} to {contrast.end}"
    )
    return f"change in {outcome} {change}"
