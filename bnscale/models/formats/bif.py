"""The Bayesian Interchange Format (BIF 0.15), for discrete networks."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np

from bnscale.exceptions import InputError, format_name_list, format_suggestion
from bnscale.models.network import Discrete, Network

_IGNORED = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/|(?<=[{;])\s*property\s(?:"[^"]*"|[^;"])*;', re.DOTALL)
_BLOCK = re.compile(r"\s*(network|variable|probability)\b([^{}]*)\{((?:[^{}]++|\{[^{}]*\})*+)\}")
_STATES = re.compile(r"\s*type\s+discrete\s*\[\s*(\d+)\s*\]\s*\{(.*)\}\s*;?\s*", re.DOTALL)
_ENTRY = re.compile(r"(?:\((.*)\)|(table|default)\b)(.*)", re.DOTALL)

# The names that pyAgrum and pgmpy both accept. pgmpy parses the end of "defaulted" as the start of a number.
_WORD = r"([A-Za-z_]|[0-9]+[A-DF-Za-df-z_])[A-Za-z0-9_.%?-]*"
_PORTABLE_STATE = re.compile(rf"{_WORD}|-?[0-9]+")
_PORTABLE_NAME = re.compile(rf"(?!.*(table|default)[0-9eE.-]){_WORD}")
_KEYWORDS = {"network", "variable", "probability", "property", "type", "discrete", "default", "table"}


def parse_bif(text: str) -> Network:
    """Return the network that the BIF `text` describes."""
    states: dict[str, list[str]] = {}
    tables: list[tuple[str, str]] = []
    for kind, header, body in _iter_blocks(_IGNORED.sub(lambda match: match[1] or " ", text)):
        if kind == "variable":
            name, declared = header.strip().strip('"'), _STATES.fullmatch(body)
            if name in states or not declared or int(declared[1]) != len(_split_names(declared[2], declared[1] == "1")):
                raise InputError(
                    f"Declare the variable {name!r} once, as: type discrete [ 2 ] {{ yes, no }}; with as "
                    "many states as the declared count."
                )
            states[name] = _split_names(declared[2], declared[1] == "1")
        elif kind == "probability":
            tables.append((header.strip()[1:-1].replace("|", ",").strip(), body))
    families = [(_split_names(header, header in states) or [""], body) for header, body in tables]
    if without_table := states.keys() - {family[0] for family, _ in families}:
        raise InputError(f"There is no probability block for {format_name_list(sorted(without_table))}. Add one.")
    positions = {name: index for index, name in enumerate(states)}
    nodes = [_parse_node(family, body, states) for family, body in families]
    return Network(sorted(nodes, key=lambda node: positions[node.name]))


def format_bif(network: Network) -> str:
    if network.continuous:
        raise InputError(f"BIF cannot store the continuous {format_name_list(network.continuous)}. Write a .json file.")
    if unportable := dict.fromkeys(_find_unportable_names(network)):
        raise InputError(
            f"Other programs cannot read the names {format_name_list(unportable)} from a BIF file. Write a .json file, "
            "which supports any name, or rename them."
        )
    lines = ["network unknown {", "}"]
    for name, node in network.discrete.items():
        state_list = ", ".join(node.states)
        lines += [f"variable {name} {{", f"  type discrete [ {len(node.states)} ] {{ {state_list} }};", "}"]
    for name, node in network.discrete.items():
        lines.append(f"probability ( {name}{' | ' * bool(node.parents)}{', '.join(node.parents)} ) {{")
        configurations = product(*(network.discrete[parent].states for parent in node.parents))
        for states, row in zip(configurations, node.table.reshape(-1, len(node.states)), strict=True):
            label = f"({', '.join(states)})" if states else "table"
            lines.append(f"  {label} {', '.join(map(repr, row.tolist()))};")
        lines.append("}")
    return "\n".join(lines) + "\n"


def _find_unportable_names(network: Network) -> Iterator[str]:
    name_counts = Counter(map(str.lower, network.nodes))  # pgmpy ignores the case of variables
    for name, node in network.discrete.items():
        if name in _KEYWORDS or name_counts[name.lower()] > 1 or not _PORTABLE_NAME.fullmatch(name):
            yield name
        yield from (state for state in node.states if state in _KEYWORDS or not _PORTABLE_STATE.fullmatch(state))


def _iter_blocks(text: str) -> Iterator[tuple[str, ...]]:
    position = 0
    while block := _BLOCK.match(text, position):
        yield block.groups()
        position = block.end()
    if remainder := text[position:].strip():
        raise InputError(
            f"Expected a complete network, variable or probability block at {remainder[:40]!r}. "
            "Check that the file is BIF and that its braces match."
        )


def _split_names(text: str, is_single_name: bool) -> list[str]:
    """Split `text` into quoted or bare names: at commas, or at whitespace if it has none and is not a single name."""
    pattern = r'"([^"]*)"|([^\s,"][^,"]*)' if "," in text or is_single_name else r'"([^"]*)"|([^\s"]+)'
    return [quoted or bare.strip() for quoted, bare in re.findall(pattern, text)]


def _parse_node(family: list[str], body: str, states: Mapping[str, list[str]]) -> Discrete:
    name, *parents = family
    for member in family:
        if member not in states:
            raise InputError(f"A probability block names the undeclared {member!r}.{format_suggestion(member, states)}")
    shape = [len(states[parent]) for parent in parents]
    table, default = np.full([*shape, len(states[name])], np.nan), np.full(len(states[name]), np.nan)
    for entry in filter(None, map(str.strip, body.split(";"))):
        try:
            if not (parts := _ENTRY.fullmatch(entry)):
                raise ValueError
            numbers = np.array(parts[3].replace(",", " ").split(), np.float64)
            if parts[2] == "table":  # the child's state varies slowest
                table = np.moveaxis(numbers.reshape(len(default), *shape), 0, -1)
            elif parts[2] == "default":
                default = numbers.reshape(default.shape)
            else:
                given = zip(parents, _split_names(parts[1], len(parents) == 1), strict=True)
                row = table[tuple(states[parent].index(state) for parent, state in given)]
                if not np.isnan(row[0]):
                    raise ValueError
                row[:] = numbers.reshape(default.shape)
        except ValueError as error:
            raise InputError(
                f"Cannot parse {entry[:60]!r} in the probability block of {name!r}. Give each combination of "
                f"its parents' states once, with {len(default)} probabilities written like 0.25, and end it "
                "with ';'."
            ) from error
    table = np.where(np.isnan(table), default, table)
    if np.isnan(table).any():
        absent = [states[parent][code] for parent, code in zip(parents, np.argwhere(np.isnan(table))[0], strict=False)]
        raise InputError(f"The probability block of {name!r} has no row ({', '.join(absent)}). Add it.")
    return Discrete(name, states[name], table, parents)
