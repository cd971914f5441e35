import pytest

from bnscale.config.loader import make_config, read_config
from bnscale.exceptions import InputError


def test_user_settings_override_the_preset(tmp_path):
    (path := tmp_path / "job.yaml").write_text(
        "data: {path: x}\npreset: expression\nprepare:\n  damping: off\n  counts:\n"
    )
    prepare = read_config(path, {"prepare.max_missing": "0.2"}).prepare
    assert (prepare.damping, prepare.max_missing) == ("off", 0.2)
    assert (prepare.transform, prepare.counts) == ("halfway", "auto")


def test_a_preset_on_the_command_line_reaches_a_config_file(tmp_path):
    (path := tmp_path / "job.yaml").write_text("data: {path: x}\n")
    assert read_config(path, {}).prepare.transform == "none"
    assert read_config(path, {"preset": "expression"}).prepare.transform == "halfway"


def test_the_resolved_config_round_trips():
    config = make_config({"preset": "expression", "prepare.damping": False, "annotations.groups": "donor"})
    assert make_config({}, config.model_dump(mode="json")) == config


def test_thresholds_stay_in_the_datas_units_under_the_preset():
    prepare = make_config({"preset": "expression", "prepare": {"discretize": "thresholds"}}).prepare
    assert (prepare.transform, prepare.damping) == ("none", "off")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preset": "genes"}, "expression"),
        ({"preset": "expression", "prepare": "yes"}, "is a section"),
        ({"prepare.damping": -1}, "prepare.damping"),
        ({"prepare.cuts": [1]}, "only with discretize"),
        ({"prepare": {"discretize": "thresholds", "levels": 4}}, "give cuts"),
        ({"prepare": {"discretize": "spread", "cuts": [1, -1]}}, "strictly increasing"),
        ({"annotations.series": "run"}, "need time"),
    ],
)
def test_invalid_settings_raise_input_errors(settings, message):
    with pytest.raises(InputError, match=message):
        make_config(settings)
