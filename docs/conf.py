"""Builds the manual: `make docs`."""

import inspect

from docutils import nodes
from latex2mathml.converter import convert
from pygments.lexers.special import TextLexer

import bellmark

project = "bellmark"
release = bellmark.__version__
author = "The bellmark authors"
copyright = f"2027 {author}"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
templates_path = ["_templates"]
html_theme = "furo"
html_title = "bellmark"
html_math_renderer = "mathml"
default_role = "code"
myst_enable_extensions = ["deflist", "dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "force"
nb_execution_timeout = 600
nb_execution_raise_on_error = True
nb_execution_in_temp = True
autodoc_typehints = "none"  # the aliases are on the reference's first page, and in an editor
napoleon_use_ivar = True
napoleon_use_param = False


def _is_internal(app, what, name, member, skip, options):
    return skip or (inspect.getdoc(member) or "For bellmark").startswith("For bellmark")


def _mathml(display):
    """Browsers draw MathML themselves, so the site needs no script from elsewhere."""

    def visit(writer, node):
        writer.body.append(convert(node.astext(), display=display))
        raise nodes.SkipNode

    return visit, None


def setup(app):
    app.add_lexer("csv", TextLexer)
    app.add_html_math_renderer("mathml", _mathml("inline"), _mathml("block"))
    app.connect("autodoc-skip-member", _is_internal)
