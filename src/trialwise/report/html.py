"""Rendering of a report as one self-contained HTML page."""

import re
from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from trialwise.report.figures import render_figure
from trialwise.report.sections import Report, format_caption


def _encode_figure_uri(figure: Figure) -> str:
    """Encode an SVG data URI. In an image, no script runs and no id collides with another figure's."""
    return "data:image/svg+xml;base64," + b64encode(render_figure(figure, "svg")).decode()


def _render_inline_code(message: str) -> Markup:
    return Markup(re.sub(r"`((?:[\w =.\[\]-]|&#34;)+)`", r"<code>\1</code>", str(escape(message))))


_ENVIRONMENT = Environment(
    loader=PackageLoader("trialwise.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters |= {"uri": _encode_figure_uri, "code": _render_inline_code, "caption": format_caption}


def render_html(report: Report) -> str:
    """Render the sections of ``report`` that have ``show_in_html``. All text is escaped."""
    sections = [section for section in report.sections if section.show_in_html]
    return _ENVIRONMENT.get_template("report.html").render(report=report, sections=sections)
