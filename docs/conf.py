"""Sphinx's settings. The repository's root is the source, so links work there and on the site."""

import re
import shutil
from argparse import ArgumentParser, _SubParsersAction
from pathlib import Path

from docutils import nodes
from sphinx.addnodes import download_reference
from sphinx.application import Sphinx

import mkscale
from mkscale.cli.main import COMMANDS, new_parser

project, release = "mkscale", mkscale.__version__
extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "sphinxarg.ext",
]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md", "docs/gallery/*"]
include_patterns += ["config/README.md", "profiles/README.md"]
exclude_patterns = [".*", "results*", "data", "docs/_build"]

myst_heading_anchors = 3
nb_execution_mode, nb_execution_in_temp, nb_execution_timeout = "force", True, 600
nb_execution_raise_on_error = True
default_role = "code"
smartquotes = False  # It would make a dash of a flag's two hyphens.
highlight_language = "none"
autodoc_default_options = {"inherited-members": "BaseEstimator,TransformerMixin,_SetOutputMixin"}
autodoc_typehints, autodoc_member_order = "none", "bysource"
napoleon_use_ivar, napoleon_use_rtype, napoleon_use_param = True, False, False

html_theme, html_title = "furo", "mkscale"
html_static_path, html_css_files = ["static"], ["site.css"]
html_show_copyright = html_copy_source = False

# The sidebar. The README's table does its job in the repository.
CONTENTS = {
    "Start": "gallery/README concepts tutorial coming-from",
    "Get properties": "reading describing labels fitting maps python gpus",
    "Size a run": "running commands pipelines clusters sites advice traces extending",
    "Look up": "cli api ../config/README ../profiles/README results figures formats",
    "Go deeper": "solvers models engines measuring methods benchmarks full-study",
    "Take part": "../CONTRIBUTING development ../CHANGELOG",
}


def parser() -> ArgumentParser:
    """Return the parser of all commands, with their examples marked as code."""
    top = new_parser()
    commands = next(one for one in top._actions if isinstance(one, _SubParsersAction))
    for command in commands.choices.values():
        if command.epilog:
            command.epilog = re.sub(r":\n+(?=  )", "::\n\n", command.epilog, count=1)
    return top


def toctree(pages: list[str], caption: str = "") -> str:
    options = f":hidden:\n:caption: {caption}" if caption else ":hidden:"
    return "\n".join(["\n```{toctree}", options, *pages, "```\n"])


def directive(first: str, *options: str) -> str:
    return "\n".join(["\n```{eval-rst}", f".. {first}", *(f"   {one}" for one in options), "```\n"])


def add_directives(app: Sphinx, name: str, source: list[str]) -> None:
    """Add what only Sphinx can show, so that the pages stay plain Markdown."""
    if name == root_doc:
        for caption, pages in CONTENTS.items():
            source[0] += toctree([f"docs/{page}" for page in pages.split()], caption)
    elif name == "docs/gallery/README":
        source[0] += toctree(re.findall(r"\((\w+)\.ipynb\) \|", source[0]))
    elif name == "docs/api":
        source[0] += directive("automodule:: mkscale", ":members:")
    elif name == "docs/cli":
        options = ":filename: docs/conf.py", ":func: parser", ":nodefault:"
        for command in COMMANDS:
            source[0] += f"\n## {command}\n"
            source[0] += directive("argparse::", *options, f":path: {command}")


def add_downloads(app: Sphinx, page: nodes.document) -> None:
    """Offer an example's two files under its title."""
    source = Path(page["source"])
    if source.suffix == ".ipynb":
        line = nodes.paragraph(classes=["downloads"])
        for name in source.name, f"{source.stem}.py":
            line += download_reference("", "", nodes.literal(name, name), reftarget=name)
        page.next_node(nodes.section).insert(1, line)


def tidy_docstring(
    app: Sphinx, what: str, name: str, _: object, __: object, lines: list[str]
) -> None:
    """Keep the star of (samples, *grid) from starting an emphasis, and mend napoleon's dashes."""
    lines[:] = [
        re.sub(r"(?<=, )\*(?=[a-z]+[,)])", r"\\*", line).replace(" -- ", " – ") for line in lines
    ]


def is_skipped(app: Sphinx, what: str, name: str, *_: object) -> bool | None:
    """Leave out the methods that scikit-learn adds for routing."""
    return name.endswith(("_request", "_routing")) or None


def add_index(app: Sphinx, error: Exception | None) -> None:
    if not error:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_directives)
    app.connect("doctree-read", add_downloads, priority=400)  # before the files are collected
    app.connect("autodoc-process-docstring", tidy_docstring)
    app.connect("autodoc-skip-member", is_skipped)
    app.connect("build-finished", add_index)
