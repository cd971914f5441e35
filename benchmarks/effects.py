"""Coverage of effect intervals, and false discoveries of changed slopes: python -m benchmarks.effects [REPEATS]."""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit

import bnscale
from bnscale.parallel.connect import start_embedded_client

ROW_COUNT = 1000
TIERS = [["u", "v"], ["x"], ["m"], ["y"]]


def simulate_problem(kind, seed, row_count, shift=0.0):
    """Return rows with the confounders u and v and the mediator m, and each one's mean of y with x raised by `shift`.

    In a log-normal problem, the mean is divided by the derivative of x by `shift`.
    """
    a, b, c, d, e = np.random.default_rng([seed, 0]).uniform(0.3, 0.9, 5)
    rng = np.random.default_rng([seed, row_count])
    u, v, x, m, noise = rng.normal(size=(5, row_count))
    curve = (lambda values: 2 * np.tanh(values)) if kind == "non-linear" else (lambda values: values)
    if kind == "interaction":  # the variance of x and the slope of m both depend on u
        u = np.sign(u)
        x *= 1 + u / 2
    x += a * curve(u) + 0.3 * v + shift
    m += b * curve(x)
    mean = c * m + 0.4 * x + d * (u**2 if kind == "non-linear" else u) - e * v
    mean += (kind == "interaction") * m * u
    if kind == "log-normal":
        logs = pd.DataFrame({"u": u, "v": v, "x": x, "m": m, "y": mean + noise}) / 2
        return np.exp(logs), np.exp(mean / 2 + 1 / 8) * 2 / np.exp((x - shift) / 2)
    mean = expit(mean) if kind == "logistic" else mean
    y = rng.random(row_count) < mean if kind == "logistic" else mean + noise
    return pd.DataFrame({"u": u, "v": v, "x": x, "m": m, "y": y}), mean


def measure_coverage(kind, repeat_count):
    covered, errors = [], []
    for seed in range(repeat_count):
        low, high = (simulate_problem(kind, seed, 100_000, shift)[1].mean() for shift in (-0.01, 0.01))
        truth, frame = (high - low) / 0.02, simulate_problem(kind, seed, ROW_COUNT)[0]
        effect = bnscale.learn(frame, knowledge={"tiers": TIERS}).estimate_effect("x", "y")
        covered.append(effect.low <= truth <= effect.high)
        errors.append(np.array([effect.estimate, np.polyfit(frame["x"], 1.0 * frame["y"], 1)[0]]) - truth)
    adjusted, unadjusted = np.sqrt(np.mean(np.square(errors), axis=0))
    print(
        f"{kind}: covered {sum(covered)} of {repeat_count}; RMSE {adjusted:.3f}, unadjusted {unadjusted:.3f}",
        flush=True,
    )


def measure_slope_changes(repeat_count):
    """Raise 3 slopes of a random tree of 10 variables by 0.4 in the second condition."""
    true_count = false_count = 0
    for seed in range(repeat_count):
        rng, runs = np.random.default_rng(seed), []
        edges = [(int(rng.integers(child)), child) for child in range(1, 10)]
        slopes = rng.uniform(0.3, 0.6, 9)
        for change in (0.0, 0.4):
            values = rng.normal(size=(ROW_COUNT, 10))
            for index, (parent, child) in enumerate(edges):
                values[:, child] += (slopes[index] + change * (index % 3 == 0)) * values[:, parent]
            runs.append(bnscale.learn(pd.DataFrame(values).add_prefix("v")))
        is_true = mark_changed_edges(runs, edges[::3])
        true_count, false_count = true_count + sum(is_true), false_count + is_true.count(False)
    print(f"changed slopes: found {true_count} of {3 * repeat_count}, with {false_count} false", flush=True)


def measure_table_changes(repeat_count):
    """Double the log odds of 3 edges of a random tree of 10 nominal variables in the second condition."""
    true_count = false_count = 0
    for seed in range(repeat_count):
        rng, runs = np.random.default_rng(seed), []
        edges = [(int(rng.integers(child)), child) for child in range(1, 10)]
        strengths = rng.uniform(0.7, 1.0, 9)
        for change in (0, 1):
            codes = rng.integers(3, size=(ROW_COUNT, 10))
            for index, (parent, child) in enumerate(edges):
                logits = strengths[index] * (1 + change * (index % 3 == 0)) * np.eye(3)[codes[:, parent]]
                codes[:, child] = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
            runs.append(bnscale.learn(pd.DataFrame(np.array(list("abc"))[codes]).add_prefix("v")))
        is_true = mark_changed_edges(runs, edges[::3])
        true_count, false_count = true_count + sum(is_true), false_count + is_true.count(False)
    print(f"changed tables: found {true_count} of {3 * repeat_count}, with {false_count} false", flush=True)


def mark_changed_edges(runs, changed):
    """Return, for each change in strength that `compare` lists for `runs`, whether it is among the edges `changed`."""
    listed, names = (
        bnscale.compare(*runs).query("change == 'strength'"),
        [{f"v{end}" for end in edge} for edge in changed],
    )
    return [set(pair) in names for pair in zip(listed["source"], listed["target"], strict=True)]


if __name__ == "__main__":
    repeats = int(sys.argv[1]) if len(sys.argv) > 1 else 150
    with start_embedded_client(1) as client, client.as_current():
        for problem_kind in ("linear", "logistic", "non-linear", "log-normal", "interaction"):
            measure_coverage(problem_kind, repeats)
        measure_slope_changes(repeats // 10)
        measure_table_changes(repeats // 10)
