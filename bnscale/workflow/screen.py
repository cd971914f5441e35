"""The route of a perturbation screen through a job: from per-perturbation sums to a result."""

from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from dask.utils import format_bytes

from bnscale._utils.progress import StageTimer, log
from bnscale._utils.random import create_rng
from bnscale.config.loader import Config
from bnscale.exceptions import InputError, format_name_list
from bnscale.grn.screens import routing
from bnscale.grn.screens.coexpression import Coexpression
from bnscale.grn.screens.design import ScreenDesign, build_design
from bnscale.grn.screens.graphs import build_graph_tables, build_node_table
from bnscale.grn.screens.relations import build_screen_relations
from bnscale.grn.screens.scaling import RowScaler
from bnscale.grn.screens.stages import ScreenFit, ScreenReader, estimate_edges, summarize_effects
from bnscale.grn.screens.sums import ScreenStatistic
from bnscale.grn.screens.tables import build_effect_table, list_nodes
from bnscale.io.checkpoints.store import CheckpointStore
from bnscale.io.dataset import Dataset
from bnscale.parallel.capacity import ClusterCapacity, get_cluster_capacity
from bnscale.parallel.executor import Executor, Future
from bnscale.posterior.selection import select_by_shuffled_fdr
from bnscale.posterior.summary import includes_relations, replace_indices_by_names
from bnscale.preprocessing.annotations import apply_annotation_roles, assign_groups, read_annotations
from bnscale.preprocessing.dataset import list_numeric_columns
from bnscale.preprocessing.dataset_spec import DatasetSpec
from bnscale.preprocessing.fitted import FittedPreprocessing
from bnscale.preprocessing.knowledge import build_constraints
from bnscale.preprocessing.pipeline import TransformPipeline
from bnscale.results.result import Result
from bnscale.workflow.planning.memory import BASELINE_BYTES, MemoryEstimate


@dataclass(frozen=True)
class ScreenJob:
    config: Config
    spec: DatasetSpec
    reader: ScreenReader
    design: ScreenDesign
    reason_against: str | None  # why a DAG of the rows gives the edges, so that the screen gives only the effects

    def estimate_memory(self, thread_count: int) -> MemoryEstimate:
        """Estimate for a worker with `thread_count` threads. A merge holds three sets of sums."""
        shape = self.design.summed_matrix.shape[1], len(self.reader.input_names)
        state = ScreenStatistic(*shape).estimate_memory()
        return MemoryEstimate(3 * state, BASELINE_BYTES + (4 + 2 * thread_count) * state)

    def check_memory(self, capacity: ClusterCapacity | None) -> None:
        """Raise an InputError if the sums cannot fit a worker of `capacity`."""
        if capacity and (minimum := self.estimate_memory(capacity.worker_threads).minimum) > capacity.worker_memory:
            size = f"{len(self.design.terms.perturbations):,} perturbations of {len(self.reader.input_names):,} genes"
            raise InputError(
                f"{size} need at least {format_bytes(minimum)} of memory, but the largest worker has "
                f"{format_bytes(capacity.worker_memory)}. Remove genes from the data, or use a larger worker."
            )


class _Effects(NamedTuple):
    fit: Future[ScreenFit]
    scaler: RowScaler
    design: ScreenDesign  # without the guides that failed
    guides: pd.DataFrame | None  # None if each gene has one guide
    coexpression: Future[Coexpression] | None
    notes: list[str]


def open_screen(config: Config, dataset: Dataset, spec: DatasetSpec, executor: Executor) -> ScreenJob | None:
    """Read the design of `dataset` under `config`. Return None if no perturbation effects are to be estimated."""
    settings, is_required = config.annotations, config.model.screen == "on"
    if config.model.screen == "off":
        return None
    if not (reason := _find_unsupported_setting(config, spec)):
        dataset = apply_annotation_roles(dataset, settings)
        annotations = read_annotations(dataset, settings, executor)
        groups = assign_groups(annotations[settings.groups])[0] if settings.groups else None
        design = build_design(annotations[settings.interventions], annotations[settings.covariates], spec.names, groups)
        reason = routing.find_reason_against_effects(design)
    if reason:
        if is_required:
            raise InputError(f"model.screen is on, but {reason}.")
        if settings.interventions:
            log.info("estimating no perturbation effects, because %s", reason)
        return None
    if config.method.name not in ("auto", "bagged"):
        reason = f"method.name is {config.method.name}"
    reason = None if is_required else reason or routing.find_reason_against_screen(design, len(spec.names))
    columns = list_numeric_columns(dataset, spec, config.data.variables is not None and config.prepare.counts != "off")
    design = _shuffle_rows(design, config.seed) if config.prepare.shuffle else design
    return ScreenJob(config, spec, ScreenReader(dataset, columns, config.prepare, executor), design, reason)


def run_screen(job: ScreenJob, timer: StageTimer, store: CheckpointStore) -> Result:
    """Learn the effects and the edges of `job`, recording the stages in `timer` and the sums in `store`."""
    config, executor, terms = job.config, job.reader.executor, job.design.terms
    job.check_memory(get_cluster_capacity(executor))
    if not len(terms.measured_indices):
        examples = format_name_list(terms.perturbations, 3), format_name_list(job.spec.names, 3)
        log.warning("no target (%s) is among the variables (%s), so no edge is known to be direct", *examples)
    names, sources = list_nodes(terms, job.spec.names)
    constraints = build_constraints(config.knowledge, names, job.spec.max_parents)
    constraints.nodes["may_be_child"][len(job.spec.names) :] = False
    constraints.nodes["may_be_parent"] &= np.isin(np.arange(len(names)), [*sources, *constraints.pairs["source"]])

    effects = _fit_effects(job, timer, store)
    fit, scaler, notes = effects.fit, effects.scaler, effects.notes
    for note in notes:
        log.info("%s", note)
    network = executor.submit(estimate_edges, fit, terms, sources, constraints, effects.coexpression)
    tables = _build_effect_tables(job, effects, timer)
    if not len(tables["perturbation_effects"]):
        store.prune()  # so that the output directory accepts the corrected job
        raise InputError(
            "No effect can be estimated: every gene is excluded, or annotations.covariates determine each row's "
            "perturbation. A covariate needs controls in its levels; give replicates as annotations.groups."
        )
    with timer.measure_stage("network") as progress:
        edges, diagnostics = network.result()
        graphs = build_graph_tables(edges, job.spec.max_parents)
        if max_fdr := config.summary.shuffled_fdr:
            null_design = _shuffle_rows(effects.design, config.seed + 1)
            null_fit = job.reader.fit_screen(null_design, scaler, store.open_checkpoint("sums", "shuffled"), progress)
            null_edges = executor.call(estimate_edges, null_fit, terms, sources, constraints, effects.coexpression)[0]
            graphs["beyond_chance_edges"] = pairs = select_by_shuffled_fdr(edges, null_edges, max_fdr)
            diagnostics["chance_threshold"] = pairs["adjacency"].min() if len(pairs) else None
        genes = executor.call(attrgetter("genes.table"), fit)
        if scaler.log_moments:  # `nodes` describes the output of the saved preprocessing
            genes = genes.assign(mean=scaler.log_moments[0][: len(genes)], sd=scaler.log_moments[1][: len(genes)])
        tables["nodes"] = build_node_table(genes, names, graphs, constraints)
        tables |= {name: replace_indices_by_names(table, names) for name, table in graphs.items()}
        if includes_relations(config.summary, len(job.spec.names)):
            tables["relations"] = build_screen_relations(tables)

    run: dict[str, Any] = {
        "status": "complete",
        "method": "screen",
        "converged": True,
        "score": "mean shifts",
        "best_log_score": None,
        "variables": len(job.spec.names),
        "preparation": notes,
        "samples": 0,
        "diagnostics": diagnostics,
        "seconds": timer.seconds,
        "tables": sorted(tables),
    }
    pipeline = TransformPipeline(job.reader.input_names, job.spec.names, (), scaler.list_transforms())
    return Result(tables, run, preprocessing_bytes=FittedPreprocessing(job.spec.names, pipeline=pipeline).to_bytes())


def add_perturbation_effects(job: ScreenJob, result: Result, timer: StageTimer, store: CheckpointStore) -> Result:
    """Add the effects of `job` to the `result` of a DAG learner. `timer` and `store` are as for `run_screen`."""
    tables = {**result.tables, **_build_effect_tables(job, _fit_effects(job, timer, store), timer)}
    note = f"The edges are those of DAGs of the rows and not of the screen model, because {job.reason_against}."
    log.info("%s", note)
    run = {**result.run, "tables": sorted(tables), "preparation": [*result.run["preparation"], note]}
    return replace(result, tables=tables, run=run)


def _find_unsupported_setting(config: Config, spec: DatasetSpec) -> str | None:
    reasons = {
        "annotations.interventions is not set": not config.annotations.interventions,
        "annotations.time is set": config.annotations.time,
        "annotations.nodes is set": config.annotations.nodes,
        "prepare.discretize is set": config.prepare.discretize != "off",
        "some variables are discrete, or data.numeric_only is false": len(spec.numeric_names) < len(spec.names),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _shuffle_rows(design: ScreenDesign, seed: int) -> ScreenDesign:
    order = create_rng(seed, "screen labels").permutation(design.matrix.shape[0])
    notes = [*design.notes, "Permuted the perturbation labels (prepare.shuffle), so every edge is a false positive."]
    return replace(design.permute_rows(order), notes=notes)


def _fit_effects(job: ScreenJob, timer: StageTimer, store: CheckpointStore) -> _Effects:
    reader, design, guides = job.reader, job.design, None
    with timer.measure_stage("preparation") as progress:
        scaler, scale_note = reader.fit_scaler(progress)
    with timer.measure_stage("statistics") as progress:
        fit = reader.fit_screen(design, scaler, store.open_checkpoint("sums", "all guides"), progress)
    notes = [*design.notes, scale_note]
    if len(design.guides.names) > len(design.terms.perturbations):
        with timer.measure_stage("guides") as progress:
            guides = reader.assess_guides(fit, design, scaler, store.open_checkpoint("guides"), progress)
        notes.append(f"Pooled {guides['pooled'].sum():,} of {len(guides):,} guides by their target.")
        if failed := guides["guide"][~guides["pooled"]].tolist():
            notes.append(f"Excluded guides that failed where others of the target worked: {format_name_list(failed)}.")
            design = design.select_guides(guides["pooled"].to_numpy())
            del fit  # frees its memory on the worker
            with timer.measure_stage("statistics") as progress:
                fit = reader.fit_screen(design, scaler, store.open_checkpoint("sums", "pooled guides"), progress)
    with timer.measure_stage("effects") as progress:
        gene_notes, is_confounded = reader.executor.call(attrgetter("genes.notes", "linear_fit.is_confounded"), fit)
        coexpression = reader.compute_coexpression(fit, design, scaler, progress)
    notes += gene_notes
    if is_confounded.any():
        confounded = format_name_list(np.array(design.terms.perturbations)[is_confounded].tolist())
        notes.append(f"No effects for perturbations that covariates or other perturbations determine: {confounded}.")
    return _Effects(fit, scaler, design, guides, coexpression, notes)


def _build_effect_tables(job: ScreenJob, effects: _Effects, timer: StageTimer) -> dict[str, pd.DataFrame]:
    terms, names = effects.design.terms, job.spec.names
    with timer.measure_stage("effects"):
        totals, perturbations = job.reader.executor.call(summarize_effects, effects.fit, terms)
        tables = {"perturbation_effects": build_effect_table(totals, terms, names), "perturbations": perturbations}
        if effects.guides is not None:
            tables["guides"] = effects.guides
        if effects.coexpression is not None:
            tables["coexpression"] = replace_indices_by_names(effects.coexpression.result().table, names)
    return tables
