"""Programs written against a release keep working."""

from pathlib import Path

import pytest
from helpers import ROOT
from released import surface

REMOVED_FLAGS = {"flag gate --eval-env", "flag replay --eval-env", "flag replay --true"}


def recorded(release, *prefixes):
    lines = Path(__file__).with_name(f"{release}.txt").read_text().splitlines()
    chosen = {line for line in lines if line.startswith(prefixes)}
    assert chosen
    return chosen


def test_no_name_parameter_or_env_id_is_gone(release):
    assert recorded(release, "name ", "env ") - surface.names() == set()


def test_no_flag_is_gone(release):
    assert recorded(release, "flag ") - surface.flags() <= REMOVED_FLAGS


@pytest.mark.parametrize("line", sorted(REMOVED_FLAGS))
def test_a_removed_flag_has_its_upgrade_step(line):
    assert f"`{line.removeprefix('flag ')}`" in (ROOT / "CHANGELOG.md").read_text()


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
