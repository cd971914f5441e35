"""A small simulated gene network with known regulator activities."""

from typing import NamedTuple

import numpy as np
import pandas as pd

REGULATORS = ["VISIBLE", "FLAT", "HIDDEN", "OTHER"]  # FLAT's RNA is noise, and HIDDEN is not measured
TARGET_COUNT = 24


class Study(NamedTuple):
    frame: pd.DataFrame
    activity: pd.DataFrame
    truth: pd.DataFrame
    prior: pd.DataFrame  # the true edges of every other gene


def simulate_study(seed, row_count=150):
    rng = np.random.default_rng(seed)
    activity = pd.DataFrame(rng.normal(size=(row_count, len(REGULATORS))), columns=REGULATORS)
    truth = pd.DataFrame(
        [
            (name, f"{name}_{index}", -1 if index % 3 == 0 else 1)
            for name in REGULATORS
            for index in range(TARGET_COUNT)
        ],
        columns=["source", "target", "weight"],
    )
    signals = {target: weight * activity[source] for source, target, weight in truth.to_numpy()}
    signals |= {"VISIBLE": 3 * activity["VISIBLE"], "OTHER": 3 * activity["OTHER"]}
    signals |= dict.fromkeys(["FLAT", *(f"NOISE_{index}" for index in range(20))], 0.0)
    frame = pd.DataFrame(signals) + rng.normal(size=(row_count, len(signals)))
    return Study(frame, activity, truth, truth[::2])
