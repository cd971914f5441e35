"""Reads a screen's labels as guides, each of which perturbs one gene that may not be measured."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain

import numpy as np
import pandas as pd
from scipy import sparse

from bnscale._utils.arrays import BoolArray, IntArray
from bnscale.io.tables.name_patterns import ENSEMBL_ID
from bnscale.preprocessing.annotations import format_label
from bnscale.preprocessing.interventions import TargetMatcher, strip_affixes

_ITEM_SEPARATOR, _PART_SEPARATOR = re.compile(r"\s*[,;|]\s*"), re.compile(r"\s*(?:&|(?<!_)\+)\s*")
_GENE_ID = re.compile(rf"\d+|{ENSEMBL_ID}")
# A strand and a position, a protospacer, a plasmid, or the control in a vector for two guides.
_REAGENT_DETAIL = re.compile(r"_[-+]_\d[^,;|&+]*|[-_][ACGT]{18,}\b|_p[A-Z]{2}\d+(-\d)?\b|_NegCtrl\d+|NegCtrl\d+_")
_REPEATED_LABEL = re.compile(r"^(.+)__\1$")
_CONTROL_GUIDE = re.compile(
    r"(?i)non?.?target|neg(ative)?.?(ctrl|control)|no.site|non.gene|intergenic|safe.?(harbo|target)|scrambl"
    r"|^(sg)?(nt|ntc|ctrl|control)\d+$|^(sg)?aavs1"
)
_NUMBER = re.compile(r"[-._#\s]\d+$")
# Gene families whose symbols end in a number, such as NKX2-1, H1-2 and the worm's unc-22, without that number.
_NUMBERED_FAMILY = re.compile(r"(?i:(NKX|KRTAP|RNU|ERV[A-Z]*|IG[HKL][VDJ]|TR[ABGD][VDJ])\d*|H[14])|[a-z]{3,4}")


@dataclass(frozen=True)
class Guides:
    """A row has at most one guide for each gene: several count as one, whose name joins theirs."""

    names: Sequence[str]
    genes: Sequence[str]  # sorted
    gene_indices: IntArray  # of each guide's target in `genes`
    indicators: sparse.csr_array  # shape (rows, guides)

    def mark_perturbations(self, is_used: BoolArray) -> sparse.csr_array:
        """Return the indicators, of shape (rows, genes), of the targets of the guides in `is_used`."""
        entries = np.ones(is_used.sum()), (np.flatnonzero(is_used), self.gene_indices[is_used])
        return self.indicators @ sparse.csr_array(entries, shape=(len(self.names), len(self.genes)))

    def to_frame(self) -> pd.DataFrame:
        """Return each guide's name, target and row count."""
        genes, row_counts = np.array(self.genes, object)[self.gene_indices], self.indicators.sum(axis=0)
        return pd.DataFrame({"guide": self.names, "perturbation": genes, "rows": row_counts.astype(np.int64)})


def read_guides(labels: pd.DataFrame, names: Sequence[str]) -> tuple[Guides, IntArray]:
    """Return the guides in `labels`, given the variables `names`, and an index of each row's set of targets."""
    groups = labels.groupby(list(labels), observed=True, dropna=False).ngroup().to_numpy()
    first_rows = np.unique(groups, return_index=True)[1]
    variables = set(names)
    # Rows with many guides rarely repeat a label, so it is the items of the labels that are matched, each once.
    cells = [
        [item for text in filter(None, map(format_label, row)) for item in _split_items(text, variables)]
        for row in labels.iloc[first_rows].itertuples(index=False)
    ]
    clean_label = _make_label_cleaner(items := set(chain.from_iterable(cells)))
    known_genes = [*names, *_find_unmeasured_genes(set(map(clean_label, items)), names)]
    matcher = TargetMatcher(known_genes)

    @cache
    def find_genes(text: str) -> list[str]:
        return [known_genes[index] for index in matcher.match(clean_label(text))[0]]

    @cache
    def list_named_guides(item: str) -> list[tuple[str, str]]:
        matches = ((find_genes(part), part) for part in _PART_SEPARATOR.split(item))
        return [(genes[0], part) for genes, part in matches if len(genes) == 1 and part != genes[0]]

    def list_guides(cell: list[str]) -> list[tuple[str, str]]:
        names_by_gene = defaultdict[str, set[str]](set)
        for gene, name in chain.from_iterable(map(list_named_guides, cell)):
            names_by_gene[gene].add(name)
        targets = sorted(set(chain.from_iterable(map(find_genes, cell))))
        return [(gene, "+".join(sorted(names_by_gene[gene])) or gene) for gene in targets]

    group_guides = list(map(list_guides, cells))
    index_of = {guide: index for index, guide in enumerate(sorted(set(chain.from_iterable(group_guides))))}
    indices = np.array([index_of[guide] for guide in chain.from_iterable(group_guides)], np.int32)
    offsets = np.cumsum([0, *map(len, group_guides)], dtype=np.int32)
    indicators = sparse.csr_array((np.ones(len(indices)), indices, offsets), shape=(len(cells), len(index_of)))
    gene_indices, genes = pd.factorize(np.array([gene for gene, _ in index_of], object))
    regimes = pd.factorize(pd.Series([tuple(gene for gene, _ in guides) for guides in group_guides]), sort=True)[0]
    return Guides([name for _, name in index_of], genes.tolist(), gene_indices, indicators[groups]), regimes[groups]


def _split_items(label: str, variables: Collection[str]) -> list[str]:
    """Split `label` at the separators of a list, unless it is one of `variables`. Omit an ID beside a gene's name."""
    items = [label] if label in variables else _ITEM_SEPARATOR.split(label)
    return [item for item in items if item in variables or not _GENE_ID.fullmatch(item)] or items


def _make_label_cleaner(texts: Collection[str]) -> Callable[[str], str]:
    """Return a function that removes from one of the labels `texts` what could be mistaken for a second target."""
    parts = {part for text in texts for part in _PART_SEPARATOR.split(text)}
    matcher = TargetMatcher(())
    guides = {part for part in parts if any(matcher.match(part)) and not _CONTROL_GUIDE.search(part)}
    stems, _, numbers = zip(*(guide.rpartition("_g") for guide in guides or {""}), strict=True)
    # Where genes are called g1, g2 and so on, g7_g1 is a pair, unless every label ends in one of a few such numbers.
    has_guide_suffixes = all(stems) and 2 * len(set(numbers)) < len(set(stems))

    def clean_label(text: str) -> str:
        text = _REAGENT_DETAIL.sub("", _REPEATED_LABEL.sub(r"\1", text))
        return re.sub(r"_g(?=\d+\b)", "_sg", text) if has_guide_suffixes else text

    return clean_label


def _find_unmeasured_genes(texts: Collection[str], names: Sequence[str]) -> list[str]:
    """Return the sorted genes that the labels `texts` target, and that are not among the variables `names`."""
    matcher, variables = TargetMatcher(names), set(names)
    matches = {text: matcher.match(text) for text in texts}
    parts = {part for text in texts for part in _PART_SEPARATOR.split(text)}
    unknown = {name for _, unmatched in matches.values() for name in unmatched if not _CONTROL_GUIDE.search(name)}
    unknown = {name for name in unknown if name in parts or strip_affixes(f"_ {name}")[-1] != "_"}  # not "CAV1 g1"
    stems = {name: _remove_named_affixes(name) for name in unknown}
    # A bare number at the end is ambiguous: CAV1-1 is a guide, but NKX2-1 is a gene.
    numbered = {name for name, stem in stems.items() if name.endswith(stem) and _NUMBER.search(stem)}
    genes = {stems[name] for name in unknown - numbered}

    targeting = [part for part in parts if part in unknown or matcher.match(part)[0]]
    guide_count = sum(part not in variables and len(strip_affixes(part)) > 2 for part in targeting)
    is_numbered_library = 2 * guide_count > len(targeting) and len({_NUMBER.sub("", part) for part in targeting}) > 1
    families = {_NUMBER.sub("", name) for name in names} - variables

    def get_gene(stem: str) -> str:
        gene = _NUMBER.sub("", stem)
        is_family = gene in families or _NUMBERED_FAMILY.fullmatch(gene)
        return gene if gene in genes or (is_numbered_library and not is_family) else stem

    genes = (genes | {get_gene(stems[name]) for name in numbered}) - variables
    # A_B is a pair if A and B are targets.
    return sorted(gene for gene in genes if "_" not in gene or not genes.issuperset(gene.split("_")))


def _remove_named_affixes(label: str) -> str:
    """Return `label` without the prefix and the suffixes that no gene has, such as those of sgCAV1 and CAV1_g2."""
    forms = strip_affixes(label)[1:]
    return next(filter(_NUMBER.search, forms), forms[-1])
