"""The `bnscale` command: results go to stdout, logs to stderr, and invalid input exits with code 2."""

import atexit
import gc
from typing import Any

import click

from bnscale import __version__
from bnscale._utils.gc import raise_gc_threshold
from bnscale.cli import genes, inquiries, jobs, networks, reports, screens, service
from bnscale.exceptions import InputError, format_memory_error


class _CommandGroup(click.Group):
    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        atexit.register(gc.freeze)  # skips the garbage collection at exit, which takes 0.5 s
        with raise_gc_threshold():
            return super().__call__(*arguments, **keywords)

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except InputError as error:
            click.echo(f"Error: {error}", err=True)
            context.exit(2)
        except MemoryError as error:
            raise click.ClickException(format_memory_error(error)) from error
        except BrokenPipeError:
            raise
        except OSError as error:
            raise click.ClickException(str(error)) from error


@click.group(
    cls=_CommandGroup,
    commands=[
        command
        for module in (jobs, reports, genes, screens, inquiries, networks, service)
        for command in module.COMMANDS
    ],
)
@click.version_option(__version__)
@click.option("--quiet", "-q", is_flag=True, help="Log only warnings.")
def main(quiet: bool) -> None:
    """Learn the structure of Bayesian networks from large data."""
    from bnscale._utils.progress import StderrHandler, set_log_handler

    set_log_handler(StderrHandler(), quiet)
