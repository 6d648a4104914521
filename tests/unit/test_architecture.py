"""These tests hold the source to what docs/architecture.md says of it."""

import ast
import re
from collections import Counter

import pytest
from helpers import ROOT, python

from proxy_audit.audit.contract import Setup
from proxy_audit.audit.session import Session
from proxy_audit.old_names import MOVED

PACKAGE = ROOT / "proxy_audit"
SOURCES = {path: ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}
ADAPTERS = {path: tree for path, tree in SOURCES.items() if PACKAGE / "adapters" in path.parents}
PRIVATE_NAMES_ALLOWED_IN = {
    "adapters/gymnasium/env_infos.py",
    "adapters/gymnasium/isaac_lab.py",
    "adapters/sb3/portable/serving.py",
    "adapters/sb3/sb3_private.py",
    "adapters/trl/trl_private.py",
    "tracking/mlflow_private.py",
}


def nodes(trees, kind):
    return [(path, x) for path, tree in trees.items() for x in ast.walk(tree) if type(x) is kind]


def last_name(node):
    """Return "session" for `session`, `self._session` and `audit._session` alike."""
    return getattr(node, "id", getattr(node, "attr", "")).lstrip("_")


def test_a_session_has_ten_public_members_and_adapters_use_no_other():
    public = {name for name in dir(Session(Setup())) if not name.startswith("_")}
    used = {x.attr for _, x in nodes(ADAPTERS, ast.Attribute) if last_name(x.value) == "session"}
    assert len(public) <= 10
    assert used == public


def test_adapters_assign_to_nothing_in_the_core():
    def reaches_into_core(node):
        return any(last_name(each) in ("session", "state", "labels") for each in ast.walk(node))

    targets = nodes(ADAPTERS, ast.Attribute) + nodes(ADAPTERS, ast.Subscript)
    written = [x for _, x in targets if isinstance(x.ctx, ast.Store) and reaches_into_core(x.value)]
    # This `state` is the trainer's own, which keeps a note of the audit's folder.
    assert [ast.unparse(x) for x in written] == ["state.stateful_callbacks[STATE_KEY]"]


def test_private_names_of_libraries_stay_in_one_module_each():
    ours = {x.name for _, x in nodes(SOURCES, ast.FunctionDef)}
    attributes = nodes(SOURCES, ast.Attribute)
    ours |= {x.attr for _, x in attributes if last_name(x.value) == "self"}
    ours |= {"_replace", "_asdict", "_exit"}  # Python documents these.
    users = {
        path.relative_to(PACKAGE).as_posix()
        for path, x in attributes
        if re.match("_[a-z]", x.attr) and x.attr not in ours
    }
    assert users == PRIVATE_NAMES_ALLOWED_IN


def test_no_two_modules_share_a_name_but_for_the_commands():
    paths = [path for path in SOURCES if path.parent.name != "cli" and path.stem != "__init__"]
    assert [name for name, count in Counter(x.name for x in paths).items() if count > 1] == []


def test_importing_changes_nothing_in_how_warnings_are_shown():
    code = """
        import warnings
        before = warnings.formatwarning, warnings.showwarning
        from proxy_audit import Auditor
        assert (warnings.formatwarning, warnings.showwarning) == before
    """
    assert python(code).wait() == 0


@pytest.mark.parametrize("module", MOVED)
def test_every_old_name_points_at_a_file_or_a_public_name(module):
    public = (PACKAGE / "__init__.pyi").read_text()
    for place in MOVED[module].values():
        path, _, name = place.rpartition(":")
        if path:
            tree = SOURCES[PACKAGE.joinpath(*path.split(".")).with_suffix(".py")]
            assert name in [getattr(each, "name", None) for each in tree.body]
        else:
            assert re.search(rf"\bas {name}\b", public)
