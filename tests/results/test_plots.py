import io
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_hex

from bnscale import Effect, InputError
from bnscale.results.links import SIGN_COLORS

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _render_all_figures():
    yield
    for index in pyplot.get_fignums():
        pyplot.figure(index).savefig(io.BytesIO(), dpi=30)
    pyplot.close("all")


def get_labels(ax):
    return sorted(text.get_text() for text in ax.texts)


def test_network_plot_styles_edges_by_sign_and_direction(small_result):
    ax = small_result.plot()
    assert get_labels(ax) == list("ABCDEF")
    assert [(to_hex(arrow.get_edgecolor()), arrow.get_linestyle()) for arrow in ax.patches] == [
        (SIGN_COLORS["activation"], "-"),
        (SIGN_COLORS["repression"], "-"),
        (SIGN_COLORS["activation"], "--"),
    ]
    assert get_labels(small_result.plot(0.1, around="B")) == list("ABE")
    with pytest.raises(InputError, match="Did you mean 'B'"):
        small_result.plot(around="b")


@pytest.mark.filterwarnings("ignore:Glyph 9")
def test_names_are_not_parsed_as_mathtext(special_names_result):
    assert get_labels(special_names_result.plot()) == sorted(special_names_result.nodes["name"])
    special_names_result.plot(around="β $x^$ → γ")
    special_names_result.plot_regulators()


def test_lagged_single_graph_empty_and_large_networks_plot(make_result, lagged_result):
    assert len(lagged_result.plot().patches) == 3
    assert len(make_result([("a", "b", 0.5, 0.5, 0.0, None)], method="pc").plot().patches) == 1
    empty = make_result([], [f"g{index}" for index in range(60)])
    assert not empty.plot().patches
    assert not empty.plot_regulators().patches
    star = make_result([("hub", f"g{index}", 0.9, 0.0, 0.9, 0.5) for index in range(60)])
    assert "hub" in get_labels(star.plot())


def count_overlapping_labels(ax):
    ax.figure.canvas.draw()
    boxes = [text.get_window_extent() for text in ax.texts]
    return sum(box.count_overlaps(boxes[:index]) for index, box in enumerate(boxes))


@pytest.mark.parametrize("name_format", ["g{}", "ENSG{:011}"])
def test_every_node_is_labeled_unless_the_axes_are_too_small(make_result, name_format):
    names = [name_format.format(index) for index in range(150)]
    hubs = np.random.default_rng(0).choice(names[:3], len(names) - 3).tolist()
    result = make_result([(hub, name, 0.9, 0.0, 0.9, 0.5) for hub, name in zip(hubs, names[3:], strict=True)])
    ax = result.plot()
    assert get_labels(ax) == sorted(names)
    assert count_overlapping_labels(ax) == 0
    ax = result.plot(ax=pyplot.subplots(figsize=(3, 2))[1])
    assert set(names[:3]) < set(get_labels(ax)) < set(names)
    assert len(ax.texts) + len(ax.collections[0].get_offsets()) == len(names)
    assert count_overlapping_labels(ax) == 0


@pytest.fixture
def screen_result(make_result):
    """Perturbing A changes x and y, and perturbing B changes z. Only y's change is not significant."""
    changes = pd.DataFrame([[-3, -1, 0.5, 0], [0, 0, 0, 2], [0, 0, 0, 0.1]], list("ABC"), ["A", "x", "y", "z"])
    effects = changes.stack().rename_axis(["perturbation", "target"]).reset_index(name="log2_fold_change")
    values = effects["log2_fold_change"]
    effects = effects.assign(low=values - 0.2, high=values + 0.3, qvalue=np.where(values.abs() >= 1, 0.001, 0.5))
    return make_result([], list("ABCxyz"), tables={"perturbation_effects": effects})


def get_tick_labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def test_effect_heatmap_shows_the_largest_off_target_effects(screen_result):
    ax = screen_result.plot_effects(top=2)
    assert (get_tick_labels(ax.yaxis), get_tick_labels(ax.xaxis)) == (["B", "A"], ["z", "x"])
    assert ax.images[0].get_array().tolist() == [[2, 0], [0, -1]]
    assert ax.collections[0].get_offsets().tolist() == [[0, 0], [1, 1]]


def test_one_perturbation_gives_a_forest_plot(screen_result):
    ax = screen_result.plot_effects("A", top=3)
    assert get_tick_labels(ax.yaxis) == ["A", "x", "y"]
    intervals, points = ax.collections
    assert np.array(intervals.get_segments())[1, :, 0] == pytest.approx([-1.2, -0.7])
    assert [to_hex(color) == "#000000" for color in points.get_facecolors()] == [True, True, False]


def test_significant_effects_are_selected_before_larger_insignificant_ones(small_result):
    effects = pd.DataFrame({"perturbation": list("AABB"), "target": list("xyxy"), "qvalue": [0.5, 0.01] * 2})
    effects = effects.assign(log2_fold_change=[3.0, 0.5] * 2, low=-4.0, high=4.0)
    assert get_tick_labels(small_result.plot_effects(effects, top=1).xaxis) == ["y"]
    assert get_tick_labels(small_result.plot_effects(effects[:2], top=1).yaxis) == ["y"]


def test_total_effects_plot_marks_unidentified_ones(small_result):
    effect = Effect("A", "B", "change in B per unit of $x^$", 0.5, 0.4, 0.7, 0.9, 0.6, 0.4, False, [], [], [], [])
    ax = small_result.plot_effects(effect)
    assert "P(path) = 0.60, not identified" in get_tick_labels(ax.yaxis)[0]
    assert ax.collections[0].get_segments()[0][:, 0].tolist() == [0.4, 0.7]
    assert "90% interval" in ax.get_xlabel()


def test_invalid_plot_arguments_name_the_cause(small_result, screen_result):
    with pytest.raises(InputError, match="not a screen"):
        small_result.plot_effects()
    with pytest.raises(InputError, match="Did you mean 'A'"):
        screen_result.plot_effects("a")
    with pytest.raises(InputError, match="the columns"):
        screen_result.plot_effects(small_result.edges)
    with pytest.raises(InputError, match="find_marker_regulators"):
        small_result.plot_activity(small_result.edges)


def test_regulators_are_ranked_by_expected_children(small_result):
    ax = small_result.plot_regulators(2)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["A", "C"]
    assert {bars.get_label(): list(bars.datavalues) for bars in ax.containers} == {
        "positive": [1, 0],
        "negative": [1, 0],
        "undirected": [0, 1],
    }


def test_convergence_plot_shows_trace_and_errors(make_result, lagged_result):
    trace = pd.DataFrame({"bags": [16, 32], "rms_mcse": [0.08, 0.04]})
    edge_rows = [("a", "b", 0.51, 0.0, 0.51, 0.5, 0.03), ("a", "c", 0.52, 0.0, 0.52, 0.5, 0.04)]
    first, second = make_result(edge_rows, tables={"trace": trace}).plot_convergence().axes
    assert first.lines[0].get_xydata().tolist() == trace.to_numpy().tolist()
    assert [line.get_ydata()[0] for line in second.lines] == pytest.approx([0.00125**0.5, 0.04, 0.05])
    with pytest.raises(InputError, match="did not sample"):
        lagged_result.plot_convergence()


def test_missing_matplotlib_error_names_extra(small_result, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "bnscale.results.plots", raising=False)
    with pytest.raises(InputError, match=r"\.\[plot\]"):
        small_result.plot()


def test_repr_contains_pair_count_and_verdict(small_result):
    assert "3 pairs" in repr(small_result)
    assert "The chains agree" in repr(small_result)


def test_html_repr_has_the_top_edges_and_escapes_names(small_result, special_names_result, make_result):
    assert "<td>A</td><td>B</td><td>0.99</td>" in "".join(small_result._repr_html_().split())
    assert "The chains agree" in small_result._repr_html_()
    html = special_names_result._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script" not in html
    assert "<img" not in html
    assert "No edges" in make_result([], ["a", "b"], method="pc")._repr_html_()
