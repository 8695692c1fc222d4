"""What each field declares, and the settings that are gone."""

import math
from dataclasses import asdict

import pytest
import yaml

from supertok_rl.config import Config, load_config
from supertok_rl.config.mining import MiningConfig
from supertok_rl.config.removed import REMOVED
from supertok_rl.errors import ConfigError

SETTINGS = {key: setting for key, setting, _ in Config().walk()}


def test_every_setting_has_help_and_there_are_no_more_than_were_released():
    assert all(setting.help.endswith(".") for setting in SETTINGS.values())
    assert len(SETTINGS) <= 146 and not SETTINGS.keys() & REMOVED.keys()


def test_a_value_past_either_end_or_not_among_the_choices_is_refused():
    for key, setting, default in Config().walk():
        wrong = [end for end in (setting.low - 1, setting.high + 1) if math.isfinite(end)]
        if setting.choices:
            wrong = [["other"] if isinstance(default, list) else "other"]
        for value in wrong:
            section, name = key.split(".")
            with pytest.raises(ConfigError, match=f"{key} is .*; it must be {setting.allowed}"):
                type(getattr(Config(), section))(**{name: value})


def test_the_ends_are_allowed_and_nan_is_not():
    assert MiningConfig(held_out=0.9, min_count=2).held_out == 0.9
    with pytest.raises(ConfigError, match=r"mining\.held_out is nan"):
        load_config(overrides=["mining.held_out=.nan"])


@pytest.mark.parametrize("key", REMOVED)
def test_a_removed_setting_names_its_upgrade_step_unless_we_stored_it(key, tmp_path, capsys):
    (section, name), (default, step) = key.split("."), REMOVED[key]
    file = tmp_path / "settings.yaml"
    file.write_text(text := yaml.safe_dump({section: {name: default}, "seed": 7}))
    for given in ([[file]], [[], [f"{key}=1"]], [[{section: {name: default}}]]):
        with pytest.raises(ConfigError) as error:
            load_config(*given)
        assert f"{key} has been removed. {step}" in str(error.value)

    file.write_text(f"# Threshold 0.5, from 9 correct traces of 9 problems.\n{text}")
    assert load_config([file]) == Config(seed=7) and not capsys.readouterr().err
    whole = asdict(Config(seed=7))
    whole[section][name] = "another"
    file.write_text(yaml.safe_dump({"supertok": whole}))
    assert load_config([file]) == Config(seed=7) and step in capsys.readouterr().err


def test_config_prints_every_setting_in_a_form_that_set_takes(supertok):
    changes = ["reward.floor=0.25", r"stopping.closing_text='cost: \${x} </think>'"]
    printed = supertok("config", *(word for change in changes for word in ("--set", change))).out
    lines = [line for line in printed.splitlines() if not line.startswith(" ")]
    assert [line.partition("=")[0] for line in lines] == list(SETTINGS)
    assert load_config(overrides=lines) == load_config(overrides=changes)


def test_config_prints_one_section_or_setting(supertok):
    assert supertok("config", "generate.gpus").out.split() == [
        *("generate.gpus=null", *SETTINGS["generate.gpus"].help.split(), "It", "is", "at", "least", "1."),
        *("Changes:", "no", "result."),
    ]
    assert supertok("config", "gate").out.count("Changes:") == len(asdict(Config().gate))
    assert "Did you mean `reward`" in supertok("config", "rewards").err
