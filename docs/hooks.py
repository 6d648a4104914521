"""These MkDocs hooks bring the README and other files from outside `docs/` into the site."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the README, the changelog, and every file outside `docs/` that a page links to."""
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    linked = re.findall(r"\]\(\.\./([^)#]+)", pages)
    for path in {"README.md", "CHANGELOG.md", *linked}:
        files.append(File.generated(config, path, abs_src_path=str(ROOT / path)))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """Drop `../` and `docs/` from links, because the site has all its pages in one folder."""
    return re.sub(r"\]\((\.\./|docs/)", "](", markdown)
