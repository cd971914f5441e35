"""Matching the names in the settings to the dataset's variables, and diagnosing mismatches."""

import re
from collections.abc import Collection, Sequence

from bnscale._utils.progress import log
from bnscale.config.data import DataSettings
from bnscale.exceptions import InputError, format_name_list, format_suggestion
from bnscale.io.dataset import Dataset
from bnscale.io.lists import read_names
from bnscale.io.tables.name_patterns import ENSEMBL_ID, PROBE_ID, compute_match_fraction, has_row_names

MIN_MATCH_FRACTION = 0.02  # of the shorter of the two lists; fewer matching regulators cause a warning

_IDENTIFIER_PATTERNS = {"Ensembl IDs": ENSEMBL_ID, "probe IDs": PROBE_ID, "Entrez IDs": r"\d+"}


def select_variables(settings: DataSettings, dataset: Dataset) -> list[str]:
    """Return the variables of `dataset` that `settings.variables` selects, in the dataset's order."""
    names = dataset.schema.names
    if settings.variables is None:
        return names
    available = set(names)
    requested = read_names(settings.variables, available)
    if unknown := [name for name in requested if name not in available]:
        hint = format_suggestion(unknown[0], names) or f" {_describe_mismatch(requested, names)}"
        raise InputError(f"data.variables names {format_name_list(unknown)}, not among the variables.{hint}")
    selected = set(requested)
    return [name for name in names if name in selected]


def filter_measured_regulators(regulators: Sequence[str], names: Collection[str], origin: str) -> list[str]:
    """Return the `regulators` that are among the variable `names`. Messages refer to the list as `origin`.

    Raise `InputError` if none match, or if more would match after a change of letter case or Ensembl version.
    """
    measured = [name for name in regulators if name in names]
    unmatched = [name for name in regulators if name not in names]
    other_variables = set(map(_normalize_name, set(names).difference(measured)))
    misspelled = [name for name in unmatched if _normalize_name(name) in other_variables]
    total = f"of the {len(regulators):,} regulators in {origin} are among the variables"
    if len(misspelled) <= len(measured) and len(measured) > MIN_MATCH_FRACTION * min(len(regulators), len(names)):
        log.info("%s %s", f"{len(measured):,}", total)
        if misspelled:
            log.warning("ignored regulators that differ in letter case or ID version: %s", format_name_list(misspelled))
        return measured
    details = (
        f"{total}. The list has {format_name_list(misspelled or unmatched, 3)}; the data has "
        f"{format_name_list(_find_equivalent_names(misspelled, names) or names, 3)}. "
        + _describe_mismatch(unmatched, list(names))
    )
    if len(misspelled) > len(measured) or not measured:
        raise InputError(f"Only {len(measured):,} {details}" if measured else f"None {details}")
    log.warning("only %s %s", f"{len(measured):,}", details)
    return measured


def _normalize_name(name: str) -> str:
    """Fold the letter case, and remove the version suffix of an Ensembl ID."""
    return re.sub(r"^(ens[a-z]*\d+)\.\d+$", r"\1", name.casefold())


def _find_equivalent_names(requested: Sequence[str], names: Collection[str]) -> list[str]:
    spellings = {_normalize_name(name): name for name in names}
    return [spellings[key] for key in map(_normalize_name, requested) if key in spellings]


def _describe_mismatch(requested: Sequence[str], names: Sequence[str]) -> str:
    """Return the likeliest reason that the `requested` names are not among `names`, with the fix."""
    if not set(map(str.casefold, names)).isdisjoint(map(str.casefold, requested)):
        return "They differ in letter case, as human and mouse genes do: use a list with the data's spelling."
    if _find_equivalent_names(requested, names):
        return "They differ in the version suffix of the Ensembl IDs: add or remove it in the list."
    if has_row_names(names):
        return "The variable names resemble sample names, so genes may be in rows: check data.orientation."
    list_type, data_type = _infer_identifier_type(requested), _infer_identifier_type(names)
    if list_type != data_type:
        fix = "convert the list or, if the data has both, select one with data.names"
        return f"The list uses {list_type} and the data {data_type}: {fix}."
    return "Check that both use the same identifiers and organism, and check data.orientation."


def _infer_identifier_type(names: Sequence[str]) -> str:
    labels = (label for label, pattern in _IDENTIFIER_PATTERNS.items() if compute_match_fraction(names, pattern) > 0.5)
    return next(labels, "symbols")
