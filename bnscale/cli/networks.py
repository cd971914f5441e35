"""Commands for parameterized networks."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import click

from bnscale import models
from bnscale.cli import options
from bnscale.exceptions import InputError

_seed_option = click.option("--seed", type=click.IntRange(0), default=1, show_default=True)
_out_option = click.option(
    "--out", required=True, metavar="PATH", help="A .parquet file; any other name creates a directory of parts."
)
_memory_option = click.option(
    "--memory", type=click.FloatRange(0, min_open=True), default=2.0, show_default=True, metavar="GB",
    help="The memory limit for exact inference in one task.",
)  # fmt: skip
_network_argument = click.argument("path", metavar="NETWORK")


@click.command()
@click.argument("path", metavar="[NETWORK]", required=False)
@_out_option
@click.option("--rows", required=True, type=int, metavar="N")
@click.option("--variables", type=int, metavar="P", help="Draw a random network with this many variables.")
@click.option("--degree", type=float, metavar="D", help="Its mean number of neighbors.  [default: 4]")
@click.option("--levels", type=int, metavar="R", help="Make it discrete, with this many states per variable.")
@_seed_option
@options.overwrite
def simulate(path: str | None, out: str, rows: int, seed: int, overwrite: bool, **shape: float | None) -> None:
    """Draw rows from NETWORK (BIF or JSON) or a random network, and write its edges next to them."""
    specified = {key: value for key, value in shape.items() if value is not None}
    if specified if path else "variables" not in specified:
        raise InputError(
            "Pass either a NETWORK file, or --variables (with --degree and --levels) for a random network."
        )
    network = models.read_network(path) if path else models.random_network(seed=seed, **specified)
    truth_path = models.simulate_to(network, out, rows, seed, overwrite)
    counts = len(network.measured), len(network.measured_edges)
    click.echo(f"{rows:,} rows of {counts[0]:,} variables: {out}\n{counts[1]:,} true edges: {truth_path}")


@click.command()
@click.argument("graph")
@click.argument("data", required=False)
@click.option("--out", required=True, metavar="FILE", help="The fitted network: .json, or .bif if discrete.")
@click.option("--ess", type=float, help="Equivalent sample size; 0 is maximum likelihood.  [default: 1]")
@click.option("--update", is_flag=True, help="Add DATA to the rows that GRAPH, a .json, was fitted to.")
@click.option("--intervals", metavar="FILE.parquet", help="Also write each probability's 95% credible interval.")
@click.option("--draws/--no-draws", default=None,
              help="Store posterior draws for `query --intervals`.  [default: for small tables]")  # fmt: skip
@_memory_option
@options.settings
@options.overwrite
def fit(
    graph: str, data: str | None, out: str, ess: float | None, update: bool, intervals: str | None,
    draws: bool | None, memory: float, assignments: tuple[str, ...], overwrite: bool,
) -> None:  # fmt: skip
    """Fit parameters to DATA for GRAPH: a run directory, an edge table, or a network file.

    For a run, DATA defaults to the run's data.
    """
    import pyarrow as pa

    from bnscale.io.atomic import check_no_overlap, check_output
    from bnscale.models.encoding import write_tables
    from bnscale.models.formats.files import check_network_output

    check_network_output(out, overwrite)
    if intervals:
        check_output(intervals, overwrite)
        for other in filter(None, (data, graph, out)):
            check_no_overlap(intervals, other)
    settings = _parse_settings(assignments)
    if not update:
        network = models.fit(graph, data, ess=1.0 if ess is None else ess, memory=memory, draws=draws, **settings)
    elif draws is not None:
        raise InputError("--draws and --no-draws need all rows, so they do not apply to --update. Remove them.")
    elif ess is None:
        network = models.update(models.read_network(graph), data, memory=memory, **settings)
    else:
        raise InputError(f"--update keeps the prior that the network was fitted with. Remove --ess {ess:g}.")
    table = models.credible_intervals(network) if intervals else None
    models.write_network(network, out, overwrite)
    if intervals:
        write_tables([pa.Table.from_pandas(table)], intervals, overwrite)
    click.echo(f"{len(network.measured):,} variables and {len(network.measured_edges):,} edges fitted: {out}")


@click.command()
@_network_argument
@click.argument("data")
@click.argument("targets", metavar="[TARGET]...", nargs=-1)
@_out_option
@click.option("--keep", multiple=True, metavar="COLUMN", help="Copy a column, such as an identifier.")
@click.option("--log-likelihood", is_flag=True, help="Add the log-likelihood of each row's observed values.")
@_memory_option
@options.settings
@options.overwrite
def predict(
    path: str, data: str, targets: tuple[str, ...], out: str, assignments: tuple[str, ...], **arguments: Any
) -> None:
    """Write the posterior of each TARGET for every row of DATA, given the row's other values."""
    models.predict_to(models.read_network(path), data, targets, out, **arguments, **_parse_settings(assignments))
    click.echo(f"Predictions: {out}")


@click.command()
@_network_argument
@click.argument("variables", metavar="[VARIABLE]...", nargs=-1)
@click.option("--given", multiple=True, metavar="NAME=VALUE", help="An observation.")
@click.option("--do", multiple=True, metavar="NAME=VALUE", help="An intervention.")
@click.option("--joint", is_flag=True, help="The joint posterior of the variables.")
@click.option("--most-probable", is_flag=True, help="Their most probable joint state.")
@click.option("--next", "target", metavar="TARGET", help="Rank them by mutual information with TARGET.")
@click.option("--method", type=click.Choice(["auto", "exact", "weighting", "gibbs", "smc"]), default="auto",
              help="auto is exact if that fits in --memory, and otherwise samples.")  # fmt: skip
@click.option("--intervals", is_flag=True, help="Add credible intervals, from posterior draws of the parameters.")
@click.option("--level", type=float, help="Their probability; implies --intervals.  [default: 0.95]")
@click.option("--draws", type=int, default=1000, show_default=True, help="The number of draws of the parameters.")
@click.option("--samples", type=int, default=100_000, show_default=True)
@_memory_option
@_seed_option
@options.as_json
def query(
    path: str, variables: tuple[str, ...], given: tuple[str, ...], do: tuple[str, ...], joint: bool,
    most_probable: bool, target: str | None, intervals: bool, as_json: bool, **arguments: Any,
) -> None:  # fmt: skip
    """Print the posterior of each VARIABLE in NETWORK (BIF or JSON); by default, of all unobserved ones."""
    from bnscale.models import formatting

    if joint + most_probable + (target is not None) > 1:
        raise InputError("--joint, --most-probable and --next are mutually exclusive. Pass only one.")
    if intervals and arguments["level"] is None:
        arguments["level"] = 0.95
    network = models.read_network(path)
    evidence, names = _parse_states(given, "--given", network.nodes), variables or None
    inference = models.Inference(network, _parse_states(do, "--do", network.nodes), **arguments)
    if joint:
        content, text = formatting.format_joint(inference.joint(names, evidence))
    elif most_probable:
        content, text = formatting.format_most_probable(*inference.most_probable(names, evidence))
    elif target is not None:
        content, text = formatting.format_information(inference.next_questions(target, evidence, names))
    else:
        content, text = formatting.format_marginals(inference.marginals(names, evidence))
    options.echo(content, text, as_json)


@click.group("graph")
def graph_queries() -> None:
    """Query the structure of a GRAPH: a run directory, an edge table, or a network file."""


@graph_queries.command()
@click.argument("graph")
@click.argument("first")
@click.argument("second")
@click.option("--given", multiple=True, metavar="VARIABLE", help="An observed variable.")
def separated(graph: str, first: str, second: str, given: tuple[str, ...]) -> None:
    """Print yes if two variables are d-separated, else no."""
    click.echo("yes" if models.d_separated(graph, first, second, given) else "no")


@graph_queries.command()
@click.argument("graph")
@click.argument("variable")
def blanket(graph: str, variable: str) -> None:
    """Print a variable's Markov blanket, one name per line."""
    for name in models.markov_blanket(graph, variable):
        click.echo(name)


@graph_queries.command()
@click.argument("first", metavar="GRAPH")
@click.argument("second", metavar="GRAPH")
def equivalent(first: str, second: str) -> None:
    """Print yes if two DAGs are Markov equivalent, else no."""
    click.echo("yes" if models.equivalent(first, second) else "no")


def _parse_settings(assignments: Iterable[str]) -> dict[str, Any]:
    settings = options.overrides(assignments)
    if invalid_keys := [key for key in settings if not key.startswith(("data.", "cluster."))]:
        raise InputError(
            f"--set takes data and cluster settings here, such as cluster.workers=4, not {invalid_keys[0]}."
        )
    return settings


def _parse_states(assignments: Iterable[str], option: str, names: Collection[str]) -> Mapping[str, str]:
    states: dict[str, str] = {}
    for text in assignments:
        # Names and states may contain "=", as in CO2Report=>=7.5.
        splits = [(text[:index].strip(), text[index + 1 :]) for index, character in enumerate(text) if character == "="]
        if not splits:
            raise InputError(f"{option} takes NAME=VALUE, such as smoker=yes, not {text!r}.")
        name, value = next((split for split in splits if split[0] in names), splits[0])
        if states.setdefault(name, value) != value:
            raise InputError(f"{option} sets {name!r} to both {states[name]!r} and {value!r}. Keep one.")
    return states


COMMANDS: list[click.Command] = [fit, query, predict, simulate, graph_queries]
