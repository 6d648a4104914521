"""This module renders the HTML templates, which escape every value that they are given."""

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
_TEMPLATES.filters.update(
    figure=figure,
    count="{:,}".format,
    percent="{:.0%}".format,
    counted=counted,
    capitalised=capitalised,
    file_name=lambda path: Path(path).name,
)


def render(template: str, **values: Any) -> str:
    """Fill in a template with `values`.

    The template also gets the current time, as text in `written` and as Unix seconds in `now`.
    """
    written = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())
    return _TEMPLATES.get_template(template).render(values, written=written, now=time.time())
