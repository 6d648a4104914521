"""These tests hold pyproject.toml to what the source imports, and to the private names it uses."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions, version

import pytest
from helpers import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
GROUPS = {"": PROJECT["dependencies"], **PROJECT["optional-dependencies"]}
REQUIREMENTS = {name: [Requirement(each) for each in group] for name, group in GROUPS.items()}
EXTRA_OF = {
    "proxy_audit/adapters/sb3/zoo.py": "zoo",
    "proxy_audit/adapters/trl": "trl",
    "proxy_audit/logs/formats/tensorboard.py": "tensorboard",
    "proxy_audit/sweeps": "ray",
    "proxy_audit/tasks/letters.py": "trl",
}
"""Only these files and folders may import the packages of an extra."""
WITH_PRIVATE_NAMES = [
    "cloudpickle",
    "gymnasium",
    "mlflow",
    "stable-baselines3",
    "tensorboard",
    "transformers",
    "trl",
]


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            yield from (each.value for each in node.args if isinstance(each, ast.Constant))


def test_each_file_imports_only_what_its_own_extra_installs():
    providers = packages_distributions()
    undeclared = set()
    for path in (ROOT / "proxy_audit").rglob("*.py"):
        extras = [extra for place, extra in EXTRA_OF.items() if path.is_relative_to(ROOT / place)]
        declared = {canonicalize_name(x.name) for key in ["", *extras] for x in REQUIREMENTS[key]}
        packages = {module.partition(".")[0] for module in imported_modules(path)}
        for package in packages - sys.stdlib_module_names - {"proxy_audit"}:
            if not declared & set(map(canonicalize_name, providers.get(package, [package]))):
                undeclared.add((path.name, package))
    assert undeclared == set()


@pytest.mark.parametrize("name", WITH_PRIVATE_NAMES)
def test_a_library_with_private_names_gets_patch_releases_but_no_untested_minor(name):
    mentions = [x for group in REQUIREMENTS.values() for x in group if x.name == name]
    (allowed,) = {each.specifier for each in mentions if each.specifier}
    (limit,) = (Version(each.version) for each in allowed if each.operator == "<")
    assert limit.minor and not limit.micro
    installed = Version(version(name))
    assert f"{installed.major}.{installed.minor}.99" in allowed
