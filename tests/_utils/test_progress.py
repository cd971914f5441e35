import logging
from types import SimpleNamespace

from bnscale._utils import progress


def test_remaining_time_uses_the_rate_since_the_total_last_changed(monkeypatch, caplog):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    stage = progress.StageProgress("bags", None)
    with caplog.at_level(logging.INFO, "bnscale"):
        # A step takes 20 s. After two of four, the total grows to twenty.
        for step, fraction_done in enumerate([1 / 4, 2 / 4, 3 / 20, 4 / 20, 5 / 20, 6 / 20], start=1):
            clock.now = 20.0 * step
            stage.update(fraction_done)
    assert caplog.messages[-1] == "bags: 30%, about 0:04:40 remaining"
