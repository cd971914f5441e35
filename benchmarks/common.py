"""Shared benchmark utilities: the evaluation data directory, CPU timing and table output."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from bnscale.parallel.connect import start_embedded_client

DATA_DIRECTORY = Path(os.environ.get("BNSCALE_DATA", Path(__file__).parents[2] / "shared" / "data"))

Value = TypeVar("Value")


def time_call(call: Callable[..., Value], *arguments: Any, **keywords: Any) -> tuple[Value, float]:
    """Return the result of `call`, and the CPU seconds that all threads of this process spent on it."""
    start_time = time.process_time()
    value = call(*arguments, **keywords)
    return value, time.process_time() - start_time


@contextmanager
def use_one_core() -> Iterator[None]:
    """Start a one-core cluster, so that the bnscale jobs inside the context do not pay for its startup."""
    with start_embedded_client(1) as client, client.as_current():
        yield


def print_table(rows: list[dict[str, Any]]) -> None:
    """Print `rows`, each a mapping from column name to value, as an aligned table."""
    print(pd.DataFrame(rows).to_string(index=False, na_rep="", float_format="{:.4g}".format), flush=True)
