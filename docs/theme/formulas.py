"""A hook for MkDocs that turns the formulas of each page into MathML, which browsers draw with no script or network."""

import html
import re

from math_core import LatexError, LatexToMathML
from mkdocs.exceptions import PluginError

MARKED = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)
"""What pymdownx.arithmatex makes of a formula in a page or a docstring: a span if it is inline, and otherwise a div."""

TEXT_CELL = re.compile(r'<div class="[^"]*jp-RenderedMarkdown.*?</div>', re.DOTALL)
CODE_OR_FORMULA = re.compile(r"<code>.*?</code>|(\$\$?)(.+?)\1", re.DOTALL)
"""In the text of a vignette, formulas are still between their dollar signs."""


def as_mathml(latex, display):
    latex = html.unescape(latex)
    try:
        return LatexToMathML().convert_with_local_state(latex, displaystyle=display)
    except LatexError as error:
        raise PluginError(f"the formula {latex} cannot be drawn: {error}") from error


def from_page(found):
    tag, latex = found.groups()
    return as_mathml(latex, display=tag == "div")


def from_vignette(found):
    dollars, latex = found.groups()
    return as_mathml(latex, display=dollars == "$$") if dollars else found[0]


def on_page_content(content, **_):
    content = MARKED.sub(from_page, content)
    return TEXT_CELL.sub(lambda cell: CODE_OR_FORMULA.sub(from_vignette, cell[0]), content)
