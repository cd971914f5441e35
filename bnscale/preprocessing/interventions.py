"""Parses the columns that name each row's intervention targets into regimes: the distinct sets of targets."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from bnscale._utils.arrays import Int32Array
from bnscale.exceptions import InputError, format_name_list, format_suggestion
from bnscale.io.dataset import CELLS_PER_BATCH, split_range
from bnscale.io.tables.name_patterns import ENSEMBL_ID
from bnscale.preprocessing.annotations import format_label, number_combinations

_SEPARATORS = (r"[,;]", r"\|", r"[+&/]", r"\s")  # least ambiguous first, since names may contain the others
_MUTANT_GENOTYPE = re.compile(r"[\s_^(\[<]*([-−–]/[-−–+]|\+/[-−–])[)\]>]?")
_WILD_TYPE_GENE = re.compile(r"[^,;]*\+/\+[)\]>]?")
# What is written around a gene's name: the reagent (sgSox2), its number (Sox2-1, STAT1g2) or the effect (Sox2-KO).
_EFFECT = r"(?i:ko|kd|oe|knock-?(out|down)|crispr[ai]?)"
_PREFIX = re.compile(rf"^((sg|sh|si)(RNA)?([-.]|(?=[A-Z]))|{_EFFECT}[-.]|[Δ∆])")
_SUFFIX = re.compile(rf"([-._#\s]((g|(?i:sg|sh|si|guide|s?grna|rep))?\d+|{_EFFECT})|(?<=[A-Z\d])s?g\d+|[Δ∆])$")
_QUALIFIER = re.compile(rf"\(?(\d+|{ENSEMBL_ID}|{_EFFECT})\)?")  # beside a target, this is not another one
_CONTROL = re.compile(
    r"(|0|none|no|na|nan|null|false|(neg(ative)?|non?target(ing|ed)?)?(control|ctrl)s?|ctl|ntc?|neg(ative)?"
    r"|non?target(ing|ed)?|wt|wildtype|obs|observational|untreated|unperturbed|mock|vehicle|dmso|scrambled?"
    r"|safeharbou?r)"
)


class TargetMatcher:
    """Finds the variables among `names` that a label refers to."""

    def __init__(self, names: Sequence[str]) -> None:
        self._exact = {name: index for index, name in enumerate(names)}
        # A variable called ID|SYMBOL is also known by either part.
        aliases = [(alias.casefold(), index) for index, name in enumerate(names) for alias in {name, *name.split("|")}]
        alias_counts = Counter(alias for alias, _ in aliases)
        self._folded = {alias: index for alias, index in aliases if alias_counts[alias] == 1}

    def match(self, text: str, separators: Sequence[str] = _SEPARATORS) -> tuple[set[int], set[str]]:
        """Return the indices of the variables that `text` names, and the names in it that match none."""
        text = text.strip()
        if text in self._exact and (separators or not _is_control(text)):
            return {self._exact[text]}, set()
        if _is_control(strip_affixes(text)[-1]):
            return set(), set()
        if (index := self._find_index(text)) is not None and (
            text.casefold() in self._folded or not self._is_name_list(text)
        ):
            return {index}, set()
        if separators:
            text = _WILD_TYPE_GENE.sub("", _MUTANT_GENOTYPE.sub(",", text))
            indices, unknown = _merge_matches(
                self.match(part, separators[1:]) for part in re.split(separators[0], text)
            )
            return indices, {name for name in unknown if not (indices and _QUALIFIER.fullmatch(name))}
        # Guides and pairs of genes are often written as STAT1_g2 and KLF1_MAP2K6.
        parts = text.split("_")
        indices = {index for index in map(self._find_index, parts) if index is not None}
        return indices, set() if indices or _is_control(parts[0]) else {text}

    def _is_name_list(self, text: str) -> bool:
        """Return whether each word of `text` is a variable, as in g1_g2, whose end is then not a guide number."""
        return all(part in self._exact for part in re.split(r"[\s_]", text))

    def _find_index(self, text: str) -> int | None:
        """Look up `text`, then `text` without affixes. A name that resembles a control, as wt1 does, must be exact."""
        for name in strip_affixes(text):
            if name in self._exact and not _is_control(name):
                return self._exact[name]
            if name.casefold() in self._folded and not _is_control(name.rstrip("0123456789") or name):
                return self._folded[name.casefold()]
        return None


def read_regimes(labels: pd.DataFrame, names: Sequence[str]) -> tuple[Int32Array, list[tuple[int, ...]], list[str]]:
    """Return the regime of each row of `labels`, each regime's targets as indices into `names`, and notes."""
    matcher = TargetMatcher(names)
    groups, distinct = number_combinations(labels)
    chunks = split_range(len(groups), CELLS_PER_BATCH)
    sizes = np.sum([np.bincount(groups[chunk], minlength=len(distinct)) for chunk in chunks], axis=0)
    group_targets, unknown_counts, unknown_row_count = list[tuple[int, ...]](), Counter[str](), 0
    for row, size in zip(distinct.itertuples(index=False), sizes, strict=True):
        indices, unmatched = _merge_matches(map(matcher.match, filter(None, map(format_label, row))))
        group_targets.append(tuple(sorted(indices)))
        unknown_counts.update(dict.fromkeys(sorted(unmatched), size))
        unknown_row_count += size * bool(unmatched)
    targets, unknown = sorted({(), *group_targets}), [name for name, _ in unknown_counts.most_common()]
    if unknown and len(targets) == 1:
        raise InputError(
            f"annotations.interventions: none of the targets in {format_name_list(labels)} "
            f"({format_name_list(unknown, 3)}) is among the variables ({format_name_list(names, 3)})."
            f"{format_suggestion(unknown[0], names)} Each cell must name the intervened variables, or be empty."
        )
    regime_of = {indices: regime for regime, indices in enumerate(targets)}
    regimes = np.array([regime_of[indices] for indices in group_targets], np.int32)[groups]
    row_count, target_count = np.count_nonzero(regimes), len(set().union(*targets))
    notes = [f"Found interventions on {target_count:,} variables in {row_count:,} of {len(regimes):,} rows."]
    if unknown:
        notes.append(f"Ignored unknown targets in {unknown_row_count:,} rows: {format_name_list(unknown)}.")
    return regimes, targets, notes


def _merge_matches(matches: Iterable[tuple[set[int], set[str]]]) -> tuple[set[int], set[str]]:
    targets, unknown = set[int](), set[str]()
    for indices, unmatched in matches:
        targets |= indices
        unknown |= unmatched
    return targets, unknown


def strip_affixes(text: str) -> list[str]:
    """Return `text`, then without its prefix, then without one more suffix at a time, since NKX2-1 is a name."""
    forms = [text, _PREFIX.sub("", text)]
    while suffix := _SUFFIX.search(forms[-1]):
        forms.append(forms[-1][: suffix.start()])
    return forms


def _is_control(text: str) -> bool:
    return bool(_CONTROL.fullmatch(re.sub(r"[\W_]", "", text.casefold())))
