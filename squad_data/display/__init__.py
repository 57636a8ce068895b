"""Show users' text as text: escaped for a terminal, or in an HTML page that runs no script and loads nothing."""

from __future__ import annotations

import html
import re
import unicodedata
from collections import Counter
from pathlib import Path
from typing import Any

_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """Show control characters escaped, since they could drive the terminal or reorder a line."""
    return _UNSAFE.sub(lambda match: match.group().encode("unicode_escape").decode(), text)


def render(template: Path, **values: Any) -> str:
    """Fill a template that extends page.html.jinja. Every value is escaped."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([Path(__file__).parent, template.parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"count": "{:,}".format, "share": "{:.1%}".format, "direction": _direction}
    # Half of a surrogate pair cannot be saved, or sent to a notebook, so it is shown as its escape.
    return environment.get_template(template.name).render(values).encode("utf-8", "backslashreplace").decode()


def framed(page: str) -> str:
    """A page for a notebook's cell. The frame keeps the page's style away from the notebook."""
    return f'<iframe sandbox srcdoc="{html.escape(page)}" style="width: 100%; height: 640px; border: 0"></iframe>'


def _direction(text: str) -> str:
    """Go by most of the letters. A browser would go by the first, and an excerpt may open on a foreign word."""
    classes = Counter(map(unicodedata.bidirectional, text))
    return "rtl" if classes["R"] + classes["AL"] > classes["L"] else "ltr"
