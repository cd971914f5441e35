"""The last stage of a gene network: applies the prior network to the run's tables, and adds the regulons."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bnscale._utils.arrays import BoolArray
from bnscale._utils.progress import StageTimer, log
from bnscale.config.loader import Config
from bnscale.exceptions import InputError
from bnscale.graph.constraints import mark_allowed_edges
from bnscale.grn.gene_factors import compute_gene_factors
from bnscale.grn.prior_model import PriorModel
from bnscale.grn.prior_network import PriorNetwork, read_prior_network
from bnscale.grn.prior_ranking import rank_with_prior
from bnscale.grn.regulons import build_regulons
from bnscale.io.dataset import Dataset, is_number
from bnscale.parallel.executor import Executor
from bnscale.posterior.selection import build_consensus_dag, select_by_model_expected_fdr
from bnscale.preprocessing.dataset_spec import DatasetSpec
from bnscale.results.result import Result

_CONTINUOUS_HINT = (
    "knowledge.prior_network needs continuous genes. Remove prepare.discretize, or set preset: expression."
)


def open_prior_network(config: Config, dataset: Dataset, spec: DatasetSpec) -> PriorNetwork | None:
    """Read the prior network of `config`, if it has one, for the numeric variables of `spec` in `dataset`."""
    if config.knowledge.prior_network is None:
        return None
    if config.prepare.shuffle:
        raise InputError("prepare.shuffle cannot be combined with knowledge.prior_network. Remove one of them.")
    if config.method.name not in ("auto", "bagged", "mcmc", "exact") and not config.method.bootstrap:
        raise InputError(
            "knowledge.prior_network needs edge probabilities. Set method.bootstrap, or use method bagged."
        )
    numeric = {field.name for field in dataset.schema if is_number(field.type)} - set(config.annotations.nodes)
    genes = [name for name in spec.current_names if name in numeric and spec.kinds.get(name) != "discrete"]
    if not genes:
        raise InputError(_CONTINUOUS_HINT)
    prior = read_prior_network(config.knowledge, genes)
    log.info("%s", prior.describe())
    return prior


def add_gene_tables(
    config: Config, result: Result, prior: PriorNetwork | None, dataset: Dataset, spec: DatasetSpec,
    executor: Executor, timer: StageTimer,
) -> Result:  # fmt: skip
    """Return `result` with the edges that `prior` implies in `dataset`, and with regulons if regulators are known."""
    has_regulators = config.knowledge.regulators is not None and config.summary.importance == "regression"
    if "edges" not in result.tables or not (prior or has_regulators):
        return result
    if prior:
        result = _apply_prior(config, result, prior, dataset, spec, executor, timer)
    genes = set(spec.current_names).difference(config.annotations.nodes)
    regulators = set(prior.regulators if prior else ())
    if has_regulators:
        is_parent = spec.constraints.nodes["may_be_parent"]
        regulators |= genes & {spec.get_origin(spec.names[index]) for index in np.flatnonzero(is_parent).tolist()}
        regulators |= set(result.nodes["name"]).difference(spec.names)  # unmeasured, such as a screen's targets
    tables = {**result.tables, "regulons": build_regulons(result.edges, regulators, genes, dataset.row_count)}
    return replace(result, tables=tables, run={**result.run, "tables": sorted(tables)})


def _apply_prior(
    config: Config, result: Result, prior: PriorNetwork, dataset: Dataset, spec: DatasetSpec, executor: Executor,
    timer: StageTimer,
) -> Result:  # fmt: skip
    genes = result.nodes.set_index("name").loc[list(prior.genes)]
    is_informative = (genes["sd"] > 0) & genes["left_out"].isna()
    if is_informative.sum() < 2:
        raise InputError(_CONTINUOUS_HINT)
    moments = genes["mean"].fillna(0.0).to_numpy(), np.where(is_informative, genes["sd"], np.inf)
    mark_allowed = partial(_mark_allowed_pairs, spec, genes.index[~is_informative])
    with timer.measure_stage("prior") as progress:
        transformed = result.preprocessing.transform_dataset(dataset, executor)
        factors = compute_gene_factors(transformed, prior.genes, *moments, executor, progress)
        arguments = factors, dataset.row_count, mark_allowed, config.seed, executor, progress
        ranking = rank_with_prior(result.edges, prior, *arguments)
    edges, model = ranking.edges, ranking.model
    (log.info if model.trust else log.warning)("%s", note := _describe_trust(model))

    evidence = pd.DataFrame(model.evidence_weights.items(), columns=["evidence", "weight"])
    tables = {**result.tables, "edges": edges, "prior_evidence": evidence}
    if model.trust:
        tables["nodes"] = _update_nodes(result.nodes, edges, prior)
        tables |= _select_edges(edges[edges["source"].isin(spec.current_names)], tables, config, spec)
    record = prior.counts | {"trust": model.trust, "false_fraction": model.false_fraction if model.trust else None}
    notes = [*result.run["preparation"], prior.describe(), note]
    return replace(result, tables=tables, run={**result.run, "preparation": notes, "prior_network": record})


def _mark_allowed_pairs(spec: DatasetSpec, uninformative: pd.Index, pairs: pd.DataFrame) -> BoolArray:
    """Apply the constraints of `spec` to the named `pairs`. Targets must not be `uninformative`; sources may be."""
    index_of = {name: index for index, name in enumerate(spec.names)}
    targets = pairs["target"].map(index_of).to_numpy(np.int64)
    index_of |= {name: index_of[copy] for copy, (name, lag) in spec.lag_origins.items() if lag == 1}
    sources = pairs["source"].map(index_of).fillna(-1).to_numpy(np.int64)
    is_allowed = mark_allowed_edges(spec.constraints, np.column_stack([sources.clip(0), targets]))
    is_allowed = np.where(sources >= 0, is_allowed, spec.constraints.nodes["may_be_child"][targets])
    return (
        is_allowed & ~pairs["target"].isin(uninformative).to_numpy() & (pairs["source"] != pairs["target"]).to_numpy()
    )


def _describe_trust(model: PriorModel) -> str:
    if not model.trust:
        return (
            "The data does not support knowledge.prior_network: its regulators' targets are no more alike than those "
            "of a shuffled prior. The edges are those of a run without it."
        )
    weights = ", ".join(f"{name.replace('_', '-')} {weight:.2f}" for name, weight in model.evidence_weights.items())
    return (
        f"Trust in the prior network is {model.trust:.2f} of 1, and about {model.false_fraction:.0%} of its edges look "
        f"random. Weights of the evidence: {weights}."
    )


def _update_nodes(nodes: pd.DataFrame, edges: pd.DataFrame, prior: PriorNetwork) -> pd.DataFrame:
    """Append the unmeasured regulators to `nodes`, and recompute the columns that depend on `edges`."""
    names = pd.Index(prior.regulators).difference(nodes["name"])
    values = {"kind": "unmeasured", "missing": 1.0, "constant": False, "may_be_parent": True, "may_be_child": False}
    added = pd.DataFrame({"name": names, **values, **dict.fromkeys(["levels", "parents", "children"], 0)})
    nodes = pd.concat([nodes, added], ignore_index=True).astype(nodes.dtypes)
    nodes["may_be_parent"] |= nodes["name"].isin(edges.loc[edges["in_prior"] & (edges["importance"] > 0), "source"])
    for column, end in (("expected_parents", "target"), ("expected_children", "source")):
        nodes[column] = edges.groupby(end)["probability"].sum().reindex(nodes["name"], fill_value=0.0).to_numpy()
    return nodes


def _select_edges(
    edges: pd.DataFrame, tables: dict[str, pd.DataFrame], config: Config, spec: DatasetSpec
) -> dict[str, pd.DataFrame]:
    """Rebuild those of `tables` that are selections from `edges`."""
    selectors = {"consensus": partial(build_consensus_dag, max_parents=spec.max_parents)}
    if config.summary.model_expected_fdr != "off":
        selectors["model_expected_fdr_edges"] = partial(
            select_by_model_expected_fdr, rate=config.summary.model_expected_fdr
        )
    # Each lag of a source gets its own index, so that lagged edges close no cycle.
    names = pd.Index(spec.current_names)
    sources, targets = (names.get_indexer(edges[end]) for end in ("source", "target"))
    if "lag" in edges:
        sources = sources + len(names) * edges["lag"].to_numpy()
    indexed, selections = edges.assign(source=sources, target=targets), {}
    for name in sorted(selectors.keys() & tables.keys()):
        table = selectors[name](indexed)
        lags, indices = np.divmod(table["source"].to_numpy(), len(names))
        selections[name] = table.assign(source=names[indices], target=names[table["target"]], lag=lags)[
            list(tables[name])
        ]
    return selections
