"""Recognizes an expression matrix from its names and column types."""

from collections.abc import Sequence

from bnscale._utils.arrays import BoolArray
from bnscale.io.tables.name_patterns import has_gene_names


def is_expression_matrix(names: Sequence[str], is_continuous: BoolArray, annotations: Sequence[str]) -> bool:
    """Judge the variables `names`. Shallow counts can pass for levels, so their number or `annotations` also decide."""
    if is_continuous.all():
        return has_gene_names(names) or len(names) >= 5000
    return has_gene_names(names) and (is_continuous.mean() > 0.9 or "barcode" in annotations or len(names) >= 1000)
