"""The reference is whole and current, and the built manual works from disk."""

import runpy
import subprocess
import sys

import pytest
from helpers import ROOT

import proxy_audit

pytest.importorskip("mkdocs")


@pytest.fixture(scope="module")
def writer():
    return runpy.run_path(str(ROOT / "docs/write_reference.py"))


def test_the_reference_has_every_public_name(writer):
    listed = {f"proxy_audit.{x}" for names in writer["SECTIONS"].values() for x in names.split()}
    packages = proxy_audit, proxy_audit.exact, proxy_audit.nelson
    public = {f"{package.__name__}.{name}" for package in packages for name in package.__all__}
    assert public - listed == {"proxy_audit.exact", "proxy_audit.nelson"}


@pytest.mark.parametrize("name", ["reference", "flags"])
def test_run_docs_has_been_run_since_the_last_change(writer, name):
    assert (ROOT / f"docs/{name}.md").read_text("utf-8") == writer[name]()


def test_the_site_can_be_searched_from_disk_and_its_logo_leads_home(page, tmp_path):
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path / "site"]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    page.goto((tmp_path / "site/gate.html").as_uri())
    page.get_by_placeholder("Search").press_sequentially("success flag")
    found = page.locator(".md-search-result__item > a")
    found.first.wait_for()
    first_pages = [each.get_attribute("href").split("/")[-1] for each in found.all()[:3]]
    assert any(each.startswith("callback.html") for each in first_pages), first_pages
    page.keyboard.press("Escape")
    page.locator("a.md-logo").first.click()
    assert page.url.endswith("index.html")
