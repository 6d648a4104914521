"""MkDocs hooks that bring in the README and the examples, which lie outside `docs/`."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    for path in {"README.md", "CHANGELOG.md", *re.findall(r"\]\(\.\./([^)#]+)", pages)}:
        files.append(File.generated(config, path, abs_src_path=str(ROOT / path)))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """On the site, the README and the manual are in one folder."""
    return re.sub(r"\]\((\.\./|docs/)", "](", markdown)
