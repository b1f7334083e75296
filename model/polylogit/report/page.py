"""HTML from Jinja templates. Everything given to a template is escaped, so users' text stays text."""

import math
import os
from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from polylogit.system.files import REPORT_FILE, replacing

ABSENT = "–"


def formatted(value: float | None, spec: str) -> str:
    """Format a number with a true minus sign, or return a dash for an undefined one."""
    if value is None or not math.isfinite(value):
        return ABSENT
    text = format(value, spec)
    return "−" + text[1:] if text.startswith("-") else text


def breakable(name: object) -> Markup:
    """Return a name that wraps after an underscore, rather than inside a word."""
    return Markup("_<wbr>").join(str(name).split("_"))


@cache
def _environment(package: str) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("polylogit.report")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"as": formatted, "breakable": breakable}
    return environment


def render(package: str, template: str, /, **context: object) -> str:
    """Fill a template from the `templates` folder of `package`. It may extend this package's `base.html`."""
    return _environment(package).get_template(template).render(context)


def write_page(path: str | os.PathLike[str], html: str) -> None:
    with replacing(path, REPORT_FILE) as temporary:
        temporary.write_text(html, "utf-8", errors="replace")  # a file's name may not be Unicode
