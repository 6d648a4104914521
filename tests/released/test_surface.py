"""Programs written against a release keep working."""

from pathlib import Path

import pytest
from released import surface


def recorded(release, *prefixes):
    lines = Path(__file__).with_name(f"{release}.txt").read_text().splitlines()
    chosen = {line for line in lines if line.startswith(prefixes)}
    assert chosen
    return chosen


def test_no_name_parameter_or_env_id_is_gone(release):
    assert recorded(release, "name ", "env ") - surface.names() == set()


def test_no_flag_is_gone(release):
    assert recorded(release, "flag ") - surface.flags() == set()


def test_no_attribute_is_gone(release, stored):
    assert recorded(release, "attribute ") - surface.attributes() == set()


@pytest.mark.parametrize("command", surface.COMMANDS)
def test_no_json_field_is_gone(release, stored, command):
    if release == "81f8608" and command in ("repair", "replay"):
        pytest.skip("That release had no such command.")
    if release == "81f8608" and command == "sweep":
        # Ray keeps its first token for the life of a process, so only one test here runs a sweep.
        fields = recorded("246ab3f", "json sweep ")
    else:
        fields = surface.json_fields(command)
    assert recorded(release, f"json {command} ") - fields == set()
