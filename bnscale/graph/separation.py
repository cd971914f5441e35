"""Conditional independence in a DAG, given as a mapping from each variable's name to the names of its parents."""

from collections.abc import Collection, Iterable, Mapping
from itertools import combinations

from bnscale.exceptions import InputError, format_name_list, format_suggestion

ParentMap = Mapping[str, Collection[str]]


def find_ancestral_set(parents: ParentMap, names: Iterable[str]) -> set[str]:
    """Return `names` and all their ancestors in the DAG `parents`."""
    ancestors = set(names)
    _check_names(parents, ancestors)
    stack = list(ancestors)
    while stack:
        for parent in parents[stack.pop()]:
            if parent not in ancestors:
                ancestors.add(parent)
                stack.append(parent)
    return ancestors


def is_d_separated(
    parents: ParentMap, first: str | Iterable[str], second: str | Iterable[str], given: str | Iterable[str] = ()
) -> bool:
    """Test whether `given` separates `first` from `second` in the moral ancestral graph (Lauritzen et al. 1990)."""
    reached, targets, observed = ({names} if isinstance(names, str) else set(names) for names in (first, second, given))
    if overlap := (reached | targets) & observed:
        overlap_names = format_name_list(sorted(overlap))
        raise InputError(f"`given` overlaps `first` or `second` in {overlap_names}. Pass each variable only once.")
    families: dict[str, list[set[str]]] = {}
    for child in find_ancestral_set(parents, reached | targets | observed):
        family = {child, *parents[child]} - observed
        for member in family:
            families.setdefault(member, []).append(family)
    stack = list(reached)
    while stack:
        neighbors = set().union(*families[stack.pop()]) - reached
        reached |= neighbors
        stack += neighbors
    return not reached & targets


def find_markov_blanket(parents: ParentMap, name: str) -> set[str]:
    """Return the parents, the children and the children's other parents of variable `name` in the DAG `parents`."""
    _check_names(parents, [name])
    families = ({child, *sources} for child, sources in parents.items() if child == name or name in sources)
    return set().union(*families) - {name}


def is_markov_equivalent(first: ParentMap, second: ParentMap) -> bool:
    """Test whether the DAGs `first` and `second` have the same skeleton and v-structures (Verma and Pearl 1990)."""
    return _get_pattern(first) == _get_pattern(second)


def _get_pattern(parents: ParentMap) -> tuple[set[frozenset[str]], set[tuple[frozenset[str], str]]]:
    skeleton = {frozenset((parent, child)) for child in parents for parent in parents[child]}
    colliders = {(frozenset(pair), child) for child in parents for pair in combinations(parents[child], 2)}
    return skeleton, {(pair, child) for pair, child in colliders if pair not in skeleton}


def _check_names(parents: ParentMap, names: Iterable[str]) -> None:
    for name in names:
        if name not in parents:
            raise InputError(f"The graph has no variable {name!r}.{format_suggestion(name, parents)}")
