"""What a run read, and why a name is not in its network. Version 0.1.0 recorded no `input`, so less is known of it."""

from typing import NamedTuple

from bnscale.results.findings import get_variable_noun, is_screen
from bnscale.results.links import RunRecord, Tables

_MATRIX_SUFFIXES = (".h5ad", ".h5mu", ".loom")


class Fact(NamedTuple):
    label: str
    text: str
    is_warning: bool = False


def list_key_facts(tables: Tables, run: RunRecord) -> list[Fact]:
    """Return the inputs that most shaped the run with `tables` and the record `run`."""
    facts = [_describe_size(tables, run), _describe_layer(run), _describe_regulators(tables, run)]
    return [fact for fact in (*facts, _describe_perturbations(tables), _describe_prior(run)) if fact]


def count_variable_kinds(tables: Tables) -> dict[str, int]:
    """Count the nodes of `tables` by kind. A prior network or a screen may add unmeasured ones."""
    nodes = tables["nodes"]
    is_unmeasured = (nodes["missing"] == 1) & nodes["left_out"].isna()
    return nodes["kind"].mask(is_unmeasured, "unmeasured").value_counts().to_dict()


def _describe_size(tables: Tables, run: RunRecord) -> Fact:
    text = f"{run['rows']:,} rows, {run['variables']:,} {get_variable_noun(run)}s"
    if run["config"]["data"]["variables"] is not None and "input" in run:
        text += f" selected from {run['input']['columns']:,}"
    excluded_count = tables["nodes"]["left_out"].notna().sum()
    return Fact("Data", f"{text}, of which {excluded_count:,} left out" if excluded_count else text)


def _describe_layer(run: RunRecord) -> Fact | None:
    record, settings = run.get("input", {}), run["config"]["data"]
    default = "X" if (settings["path"] or "").lower().endswith(_MATRIX_SUFFIXES) else None
    if not (layer := record.get("layer") or settings["layer"] or default):
        return None
    if unscaled := record.get("unscaled_layer"):
        text = f"{layer}, which looks scaled, so depth was not corrected. Set data.layer to {unscaled}."
        return Fact("Layer", text, is_warning=True)
    others = record.get("other_layers")
    return Fact("Layer", f"{layer} (not read: {', '.join(others)})" if others else layer)


def _describe_regulators(tables: Tables, run: RunRecord) -> Fact | None:
    record, noun = run.get("input", {}), get_variable_noun(run)
    if listed_count := record.get("listed_regulators"):
        matched_count = listed_count - len(record["unmatched_regulators"])
        text = f"{matched_count:,} of {listed_count:,} listed regulators matched a {noun}"
        added_count = "prior_network" in run and count_variable_kinds(tables).get("unmeasured")
        return Fact("Regulators", f"{text}; the prior adds {added_count:,} unmeasured" if added_count else text)
    if run["config"]["knowledge"]["regulators"] is not None:
        return Fact("Regulators", f"{tables['nodes']['may_be_parent'].sum():,} from the list are in the network")
    if noun == "gene" and not is_screen(run):
        return Fact("Regulators", "no list was given, so any gene may be one")
    return None


def _describe_perturbations(tables: Tables) -> Fact | None:
    if "perturbations" not in tables:
        return None
    text = f"{len(tables['perturbations']):,} genes"
    if "guides" in tables:
        text += f"; {tables['guides']['pooled'].sum():,} of {len(tables['guides']):,} guides used"
    return Fact("Perturbed", text)


def _describe_prior(run: RunRecord) -> Fact | None:
    if not (prior := run.get("prior_network")):
        return None
    if not prior["trust"]:
        return Fact("Prior", "not used, because the data does not support it", is_warning=True)
    return Fact("Prior", f"{prior['edges']:,} of {prior['rows']:,} edges used; trust {prior['trust']:.2f} of 1")


def group_excluded_names(tables: Tables, run: RunRecord) -> dict[str, list[str]]:
    """Return the names that can have no edge in the run with `tables` and the record `run`, by reason."""
    settings, record, nodes = run["config"]["prepare"], run.get("input", {}), tables["nodes"]
    details = {
        "constant": "constant: it has the same value in every row",
        "rarely detected": f"rarely detected: it is nonzero in under {100 * settings['min_detected']:g}% of the rows "
        "(prepare.min_detected), or in fewer than 3",
        "mostly missing": f"mostly missing: over {100 * settings['max_missing']:g}% of its values are missing "
        "(prepare.max_missing)",
    }
    groups = {details.get(str(key), str(key)): names.tolist() for key, names in nodes.groupby("left_out")["name"]}
    absent = "not in the data" if run["config"]["data"]["variables"] is None else "not in the data or in data.variables"
    others = {
        f"listed as a regulator, but {absent}": record.get("unmatched_regulators", ()),
        "read as an annotation of the rows, and not as a variable": record.get("annotations", ()),
    }
    node_names = set(nodes["name"].tolist())  # a prior network or a screen adds unmeasured regulators
    groups |= {reason: [name for name in names if name not in node_names] for reason, names in others.items()}
    return {reason: names for reason, names in groups.items() if names}


def describe_unknown_name(run: RunRecord) -> str:
    """Explain why a name may be absent from every table of `run`."""
    if run["config"]["data"]["variables"] is not None:
        return "It is not in the data, or data.variables did not select it."
    return "The data has no such column. Check the spelling and the type of identifier."
