"""The schema of every output table. To add a table or a column, declare it in `TABLE_SCHEMAS`."""

from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

_STRING, _BOOL, _INT, _FLOAT = pa.string(), pa.bool_(), pa.int64(), pa.float64()


@dataclass(frozen=True)
class OutputColumn:
    """A column of an output table. Only some runs have an `optional` column."""

    name: str
    arrow_type: pa.DataType
    description: str
    optional: bool = False


_EDGE_KEY = (
    OutputColumn("source", _STRING, "Name of the source variable."),
    OutputColumn("target", _STRING, "Name of the target variable."),
    OutputColumn("lag", _INT, "Time steps from source to target, in lagged runs.", optional=True),
)
_DIRECTED = OutputColumn("directed", _BOOL, "Whether the edge is directed in the CPDAG.")
_NONLINEAR = OutputColumn("nonlinear", _BOOL, "Whether the edge has non-linear terms.", optional=True)
_SPLINE = OutputColumn("spline", _BOOL, "Whether those terms include a spline.", optional=True)
_ADJACENCY = OutputColumn("adjacency", _FLOAT, "Probability of an edge in either direction.")
_PERTURBATION = OutputColumn("perturbation", _STRING, "Name of the perturbed gene.")
_SCORED_EDGE = (*_EDGE_KEY, OutputColumn("probability", _FLOAT, "Probability of source → target."), _ADJACENCY)

# Each table's columns, in the order in which they are written.
TABLE_SCHEMAS: dict[str, tuple[OutputColumn, ...]] = {
    "edges": (
        *_SCORED_EDGE,
        OutputColumn("compelled", _FLOAT, "Probability that the CPDAG has source → target."),
        OutputColumn("reversible", _FLOAT, "Probability that the CPDAG has the edge undirected."),
        OutputColumn("mcse", _FLOAT, "Monte Carlo standard error of `probability`."),
        OutputColumn("effect", _FLOAT, "Standardized slope; null for categorical variables and forbidden edges."),
        OutputColumn("effect_low", _FLOAT, "In a screen, lower bound of its 95% confidence interval.", optional=True),
        OutputColumn("effect_high", _FLOAT, "In a screen, upper bound of that interval.", optional=True),
        OutputColumn("importance", _FLOAT, "Ranking score, as selected by summary.importance."),
        _NONLINEAR,
        _SPLINE,
        OutputColumn("prior_weight", _FLOAT, "Weight in knowledge.prior_network; null if absent.", optional=True),
        OutputColumn("in_prior", _BOOL, "Whether knowledge.prior_network lists the edge.", optional=True),
    ),
    "best_dag": (*_EDGE_KEY, _NONLINEAR, _SPLINE),
    "cpdag": (*_EDGE_KEY, _DIRECTED),
    "nodes": (
        OutputColumn("name", _STRING, "Name of the variable."),
        OutputColumn("kind", _STRING, "continuous, discrete, or unmeasured for a prior network's regulator."),
        OutputColumn("levels", _INT, "Number of levels; 0 for a continuous variable."),
        OutputColumn("missing", _FLOAT, "Fraction of values that are missing."),
        OutputColumn("mean", _FLOAT, "Mean of a continuous variable."),
        OutputColumn("sd", _FLOAT, "Standard deviation of a continuous variable."),
        OutputColumn("constant", _BOOL, "Whether the variable is constant."),
        OutputColumn("parents", _INT, "Number of parents in the best graph."),
        OutputColumn("children", _INT, "Number of children in the best graph."),
        OutputColumn("log_score", _FLOAT, "Local log score in the best DAG."),
        OutputColumn("may_be_parent", _BOOL, "Whether the constraints allow outgoing edges."),
        OutputColumn("may_be_child", _BOOL, "Whether the constraints allow incoming edges."),
        OutputColumn("outside_candidates", _FLOAT, "Fraction of DAGs with a non-candidate parent.", optional=True),
        OutputColumn("expected_parents", _FLOAT, "Sum of the incoming edge probabilities.", optional=True),
        OutputColumn("expected_children", _FLOAT, "Sum of the outgoing edge probabilities.", optional=True),
        OutputColumn("dominance", _FLOAT, "Dominance score of Friedman et al. (2000).", optional=True),
        OutputColumn("left_out", _STRING, "Why the variable was excluded; null if it was not."),
        OutputColumn("ordinal", _BOOL, "Whether a discrete variable is modeled by its numeric value.", optional=True),
        OutputColumn("log_scale", _BOOL, "Whether the variable is modeled by its logarithm.", optional=True),
        OutputColumn("log_shift", _FLOAT, "The c of log(x + c); null without `log_scale`.", optional=True),
        OutputColumn("r_squared", _FLOAT, "Generalized R² given the parents in the best DAG.", optional=True),
    ),
    "interactions": (
        *_EDGE_KEY,
        OutputColumn("modifier", _STRING, "The parent with which the source's effect varies."),
    ),
    "edge_curves": (
        *_EDGE_KEY,
        OutputColumn("value", _FLOAT, "Value of the source."),
        OutputColumn("effect", _FLOAT, "Change of the target from its mean, with its other parents fixed."),
        OutputColumn("standard_error", _FLOAT, "Standard error of `effect`, given the graph."),
    ),
    "factor_loadings": (
        OutputColumn("factor", _INT, "Number of the hidden factor, from 1, in order of strength."),
        OutputColumn("name", _STRING, "Name of the variable."),
        OutputColumn("loading", _FLOAT, "Direct effect of the factor, in standard deviations of the variable."),
    ),
    "consensus": _SCORED_EDGE,
    "regulons": (
        OutputColumn("source", _STRING, "Name of the regulator."),
        OutputColumn("target", _STRING, "Name of the target gene."),
        OutputColumn("weight", _FLOAT, "From −1 to 1; negative for repression."),
    ),
    "activity_markers": (
        OutputColumn("group_by", _STRING, "Name of the column that defines the groups."),
        OutputColumn("group", _STRING, "Label of the group."),
        OutputColumn("regulator", _STRING, "Name of the regulator."),
        OutputColumn("effect_size", _FLOAT, "Mean activity minus that of the other samples, in standard deviations."),
        OutputColumn("qvalue", _FLOAT, "Benjamini-Hochberg q-value of that difference."),
        OutputColumn("unit", _STRING, "Unit of the test: donor or sample."),
        OutputColumn("sample_count", _INT, "Number of samples in the group."),
    ),
    "prior_evidence": (
        OutputColumn("evidence", _STRING, "The source of evidence."),
        OutputColumn("weight", _FLOAT, "Standard deviation of its term in the log odds of an edge."),
    ),
    "model_expected_fdr_edges": (
        *_SCORED_EDGE,
        OutputColumn("model_expected_fdr", _FLOAT, "Posterior expected false-discovery rate down to this row."),
    ),
    "dag_samples": (
        OutputColumn("sample", _INT, "Index of the sampled DAG."),
        *_EDGE_KEY,
        _DIRECTED,
        OutputColumn("coefficient", _FLOAT, "Posterior draw of the slope, for continuous data.", optional=True),
    ),
    "classes": (
        OutputColumn("rank", _INT, "Rank of the equivalence class by probability."),
        OutputColumn("probability", _FLOAT, "Probability of the equivalence class."),
        *_EDGE_KEY,
        _DIRECTED,
    ),
    "relations": (
        *_EDGE_KEY,
        OutputColumn("ancestor", _FLOAT, "Probability of a directed path from source to target."),
        OutputColumn("compelled_ancestor", _FLOAT, "Probability of such a path along compelled edges."),
        OutputColumn("markov_blanket", _FLOAT, "Probability that each is in the other's Markov blanket."),
        OutputColumn("direct_effect", _FLOAT, "Mean effect along the edge, given a path.", optional=True),
        OutputColumn("direct_effect_low", _FLOAT, "Lower bound of its 95% credible interval.", optional=True),
        OutputColumn("direct_effect_high", _FLOAT, "Upper bound of its 95% credible interval.", optional=True),
        OutputColumn("total_effect", _FLOAT, "Mean effect along all paths, given one.", optional=True),
        OutputColumn("total_effect_low", _FLOAT, "Lower bound of its 95% credible interval.", optional=True),
        OutputColumn("total_effect_high", _FLOAT, "Upper bound of its 95% credible interval.", optional=True),
    ),
    # An MCMC run has the first three columns, and a bagged run the last two.
    "trace": (
        OutputColumn("chain", _INT, "Index of the chain.", optional=True),
        OutputColumn("sweep", _INT, "Index of the sweep.", optional=True),
        OutputColumn("log_weight", _FLOAT, "Unnormalized log posterior of the chain's DAG.", optional=True),
        OutputColumn("bags", _INT, "Number of bags completed.", optional=True),
        OutputColumn("rms_mcse", _FLOAT, "Root mean square of the Monte Carlo standard errors.", optional=True),
    ),
    "unsettled": (
        *_EDGE_KEY,
        _ADJACENCY,
        OutputColumn("largest_mcse", _FLOAT, "Largest Monte Carlo standard error of the pair's probabilities."),
        OutputColumn("adjacency_gap", _FLOAT, "Difference between the chains in `adjacency`."),
        OutputColumn("direction_gap", _FLOAT, "Difference between the chains in `probability`."),
    ),
    "parent_groups": (
        OutputColumn("group", _INT, "Number of the group of near-identical regulators, from 1."),
        OutputColumn("members", _STRING, "Comma-separated names of the regulators."),
        OutputColumn("target", _STRING, "Name of the target variable."),
        OutputColumn("probability", _FLOAT, "Probability that any member is a parent of the target."),
    ),
    "beyond_chance_edges": (
        *_SCORED_EDGE,
        OutputColumn("shuffled_fdr", _FLOAT, "False-discovery rate estimated from shuffled data."),
    ),
    "perturbation_effects": (
        _PERTURBATION,
        OutputColumn("target", _STRING, "Name of the gene that responds."),
        OutputColumn("log2_fold_change", _FLOAT, "Shrunken total effect."),
        OutputColumn("standard_error", _FLOAT, "Posterior standard deviation of `log2_fold_change`."),
        OutputColumn("qvalue", _FLOAT, "Benjamini-Hochberg q-value, over the whole table."),
        OutputColumn("low", _FLOAT, "Lower bound of the effect's 95% confidence interval."),
        OutputColumn("high", _FLOAT, "Upper bound of the effect's 95% confidence interval."),
    ),
    "perturbations": (
        _PERTURBATION,
        OutputColumn("rows", _INT, "Number of rows with the perturbation."),
        OutputColumn("on_target_log2_fold_change", _FLOAT, "Change of the perturbed gene; null if not measured."),
        OutputColumn("on_target_standard_error", _FLOAT, "Its standard error."),
        OutputColumn("efficiency", _FLOAT, "Fraction of the perturbed gene's expression that is removed."),
        OutputColumn("dose", _FLOAT, "Log2 change of the perturbed gene's activity, by which slopes are divided."),
        OutputColumn("affected_genes", _INT, "Number of other genes with a q-value below 0.05."),
        OutputColumn("effective", _BOOL, "Whether the perturbed gene or any other gene changed."),
    ),
    "guides": (
        OutputColumn("guide", _STRING, "The guide's label; guides of one gene in the same row are joined by +."),
        _PERTURBATION,
        OutputColumn("rows", _INT, "Number of rows with the guide."),
        OutputColumn("on_target_log2_fold_change", _FLOAT, "Change of the perturbed gene; null if not measured."),
        OutputColumn("on_target_standard_error", _FLOAT, "Its standard error."),
        OutputColumn("efficiency", _FLOAT, "Fraction of the perturbed gene's expression that is removed."),
        OutputColumn("relative_response", _FLOAT, "Response of other genes, relative to the gene's stronger guides."),
        OutputColumn("effective", _BOOL, "Whether the perturbed gene or the genes that respond to it changed."),
        OutputColumn("pooled", _BOOL, "Whether the guide's rows count toward the gene's effects and edges."),
    ),
    "coexpression": (
        *_EDGE_KEY,
        OutputColumn("correlation", _FLOAT, "Shrunken correlation within perturbations, without hidden factors."),
        OutputColumn("covariance", _FLOAT, "The corresponding covariance, in log2 units."),
    ),
}


def convert_to_arrow(name: str, table: pd.DataFrame) -> pa.Table:
    """Give `table` the types and column order declared for `name`. A schema mismatch is a bug, not an input error."""
    if name not in TABLE_SCHEMAS:
        raise ValueError(f"Table {name!r} is not declared in TABLE_SCHEMAS.")
    types = {col.name: col.arrow_type for col in TABLE_SCHEMAS[name] if col.name in table or not col.optional}
    if mismatched := sorted(types.keys() ^ set(table.columns)):
        raise ValueError(f"Table {name!r} does not match TABLE_SCHEMAS: {mismatched} are undeclared or missing.")
    arrow_table = pa.Table.from_pandas(table, preserve_index=False).replace_schema_metadata()
    return arrow_table.select(list(types)).cast(pa.schema(types))
