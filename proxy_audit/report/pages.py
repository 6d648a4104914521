"""The templates, which escape everything that they are given."""

import time
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from proxy_audit.records.figures import capitalised, counted, figure

_TEMPLATES = Environment(
    loader=PackageLoader("proxy_audit.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"figure": figure, "count": "{:,}".format, "percent": "{:.0%}".format}
_TEMPLATES.filters |= {"counted": counted, "capitalised": capitalised}
_TEMPLATES.filters["file_name"] = lambda path: Path(path).name


def render(template: str, **values: Any) -> str:
    written = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())
    return _TEMPLATES.get_template(template).render(values, written=written, now=time.time())
