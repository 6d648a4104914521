"""The tests and the benchmarks share no code, so that either can change without the other."""

import ast

from helpers import ROOT


def imported_packages(path):
    """Yield the first part of the name of each module that a file imports."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield node.module.partition(".")[0]


def files_that_import(packages, folder):
    files = sorted((ROOT / folder).rglob("*.py"))
    assert files
    return [path for path in files if packages.intersection(imported_packages(path))]


def test_no_test_imports_a_benchmark():
    assert files_that_import({"benchmarks"}, "tests") == []


def test_no_benchmark_imports_from_the_tests():
    # Pytest puts the tests' folder on the path, so its modules also go by their bare names.
    bare_names = {path.stem for path in (ROOT / "tests").iterdir()}
    assert files_that_import({"tests", *bare_names}, "benchmarks") == []
