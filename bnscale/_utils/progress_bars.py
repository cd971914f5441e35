"""Progress bars for terminals and notebooks."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from html import escape
from typing import Any

UpdateBar = Callable[[float, str], None]  # takes the fraction done and a note

_NOTEBOOK_REFRESH_SECONDS = 0.2  # Jupyter drops output above a rate limit


@contextmanager
def show_terminal_bar(name: str) -> Iterator[UpdateBar]:
    """Show a bar for the stage `name` on stderr within the block."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = (TextColumn("{task.description:<10}"), BarColumn(), TaskProgressColumn())
    note_column = TextColumn("{task.fields[note]}", markup=False)
    bar = Progress(*columns, note_column, console=Console(stderr=True), transient=True)
    task = bar.add_task(name, total=1.0, note="")
    with bar:
        yield lambda fraction_done, note: bar.update(task, completed=fraction_done, note=note)


def is_notebook() -> bool:
    """Return whether this process is a Jupyter kernel."""
    return "ipykernel" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


class NotebookBar:
    """One output of a notebook cell, shared by all stages of a run. It is plain HTML, so it needs no ipywidgets."""

    def __init__(self) -> None:
        self._handle: Any = None
        self._refresh_time = 0.0

    @contextmanager
    def show_stage(self, name: str, durations: Mapping[str, float]) -> Iterator[UpdateBar]:
        """Show the stage `name` within the block. Afterwards show the stages' `durations`, if there are several."""

        def update_bar(fraction_done: float, note: str) -> None:
            if time.monotonic() - self._refresh_time >= _NOTEBOOK_REFRESH_SECONDS:
                self._draw_bar(f"{name} {fraction_done:.0%} {note}", fraction_done)

        self._draw_bar(name, None)
        try:
            yield update_bar
        except BaseException:
            self._draw_bar(f"stopped during {name}", 0.0)
            raise
        if len(durations) > 1:
            self._draw_bar(", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in durations.items()), 1.0)
        else:
            self._handle.update({"text/html": "", "text/plain": ""}, raw=True)

    def _draw_bar(self, text: str, fraction_done: float | None) -> None:
        from IPython.display import display

        value = "" if fraction_done is None else f' value="{fraction_done:.3f}"'  # without one, the bar is animated
        content = {"text/html": f"<progress{value}></progress> {escape(text)}", "text/plain": text}
        if self._handle is None:
            self._handle = display(content, raw=True, display_id=True)
        else:
            self._handle.update(content, raw=True)
        self._refresh_time = time.monotonic()
