"""Writing a run's links as GraphML or Graphviz DOT."""

import re
from pathlib import Path
from xml.sax.saxutils import escape

import pandas as pd

from bnscale.results.export.tabular import check_xml_characters
from bnscale.results.links import SIGN_COLORS, Tables, get_drawn_names

_GRAPHML_TYPES = {"b": "boolean", "i": "long", "u": "long", "f": "double"}  # by dtype.kind; other kinds are strings
_XML_ENTITIES = {'"': "&quot;", "\t": "&#9;", "\n": "&#10;", "\r": "&#13;"}


def write_graphml(tables: Tables, links: pd.DataFrame, path: Path) -> None:
    """Few readers support mixed graphs, so an undirected edge is written once, with `directed` false.

    The XML is formatted column by column, which is many times faster than building a networkx graph and an XML tree.
    """
    names = tables["nodes"]["name"]
    nodes = tables["nodes"].assign(label=names)
    edges = links.drop(columns=["source", "target"])
    lines = ['<?xml version="1.0" encoding="UTF-8"?>', '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">']
    for element, table in (("node", nodes), ("edge", edges)):
        for column, dtype in table.dtypes.items():
            graphml_type = _GRAPHML_TYPES.get(dtype.kind, "string")
            lines.append(f'<key id="{column}" for="{element}" attr.name="{column}" attr.type="{graphml_type}"/>')
    lines.append('<graph edgedefault="directed">')
    lines += map('<node id="{}">{}</node>'.format, _to_xml_text(names), _format_data_elements(nodes))
    endpoints = _to_xml_text(links["source"]), _to_xml_text(links["target"])
    lines += map('<edge source="{}" target="{}">{}</edge>'.format, *endpoints, _format_data_elements(edges))
    path.write_text("\n".join([*lines, "</graph>", "</graphml>\n"]), encoding="utf-8", newline="\n")


def _format_data_elements(table: pd.DataFrame) -> list[str]:
    """Return, for each row, the <data> elements of its non-null values."""
    columns = []
    for column, values in table.items():
        cells = zip(_to_xml_text(values), values.isna(), strict=True)
        columns.append(["" if is_null else f'<data key="{column}">{text}</data>' for text, is_null in cells])
    return ["".join(row) for row in zip(*columns, strict=True)]


def _to_xml_text(values: pd.Series) -> list[str]:
    if values.dtype.kind in _GRAPHML_TYPES:
        return [str(value).lower() for value in values.tolist()]
    strings = list(map(str, values.tolist()))
    escaped = {string: escape(string, _XML_ENTITIES) for string in dict.fromkeys(strings)}
    check_xml_characters(escaped)
    return [escaped[string] for string in strings]


def write_dot(tables: Tables, links: pd.DataFrame, path: Path) -> None:
    lines = ["digraph bnscale {", '  node [shape=box, style=rounded, fontname="Helvetica"];']
    for name in get_drawn_names(tables, links):
        label = name.replace("&", "&amp;")  # Graphviz decodes entities such as "&lt;" in labels
        lines.append(f"  {_to_dot_string(name)} [label={_to_dot_string(label)}];")
    for link in links.to_dict("records"):
        style = {"color": SIGN_COLORS[link["interaction"]]}
        if not link["directed"]:
            style |= {"dir": "none", "style": "dashed"}
        elif link["interaction"] == "repression":
            style["arrowhead"] = "tee"
        if "adjacency" in link:
            style |= {"penwidth": f"{0.4 + 1.8 * link['adjacency']:.2f}", "tooltip": f"{link['adjacency']:.3f}"}
        if link.get("lag"):
            style["label"] = f"lag {link['lag']}"
        attributes = ", ".join(f'{name}="{value}"' for name, value in style.items())
        lines.append(f"  {_to_dot_string(link['source'])} -> {_to_dot_string(link['target'])} [{attributes}];")
    path.write_text("\n".join([*lines, "}\n"]), encoding="utf-8", newline="\n")


def _to_dot_string(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'
