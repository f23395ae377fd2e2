"""Templates, and the only two ways in which conversation text gets any markup."""

import re

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from foldline.proxy.admin import figures, reasons, wording
from foldline.proxy.admin.log.matches import best_match

REF = re.compile(r"\b(?:m\d{5,12}(?:\.\d{1,6})?|b[1-9]\d{0,5})\b", re.ASCII)
SPELLINGS = (
    "claim_marks",
    "counted",
    "happenings",
    "learned",
    "money",
    "origin",
    "price",
    "short",
    "size",
    "troubles",
    "verdict",
    "when",
)


def linked(text: str, session: str) -> Markup:
    """With each ref as a link. A session's id holds nothing that a URL or an attribute minds."""
    link = rf'<a href="/ui/sessions/{session}/refs/\g<0>">\g<0></a>'
    return Markup(REF.sub(link, str(_text(text))))


def marked(text: str, query: str) -> Markup:
    match = best_match(text, query)
    if not match:
        return _text(text)
    pieces = (text[: match.start], text[match.start : match.stop], text[match.stop :])
    return Markup('{}<mark id="match">{}</mark>{}').format(*map(_text, pieces))


def _text(text: str) -> Markup:
    return escape(wording.visible(text))


class Templates:
    def __init__(self) -> None:
        self._environment = Environment(
            loader=PackageLoader("foldline.proxy.admin"),
            autoescape=True,
            auto_reload=False,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            finalize=lambda value: wording.visible(value) if type(value) is str else value,
        )
        self._environment.filters |= {name: getattr(wording, name) for name in SPELLINGS}
        self._environment.filters |= {
            "commas": "{:,}".format,
            "percent": "{:.0%}".format,
            "linked": linked,
            "marked": marked,
            "passed_through": reasons.passed_through,
        }
        self._environment.globals |= {"BASELINE": figures.BASELINE, "PAGE": figures.PAGE}

    def page(self, name: str, **values: object) -> web.Response:
        text = self._environment.get_template(f"{name}.html").render(values)
        return web.Response(body=text.encode(errors="replace"), content_type="text/html")
