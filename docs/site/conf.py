"""Sphinx's settings for `make site`: the README, the notebooks as committed, and the docs."""

project = html_title = "The VAEL kit"
extensions = ["myst_nb", "sphinx-mathjax-offline"]
root_doc = "README"
include_patterns = ["README.md", "notebooks/*.ipynb", "docs/*.md", "data/README.md"]

nb_execution_mode = "off"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
highlight_language = "none"
suppress_warnings = ["misc.highlighting_failure"]  # a csv block is shown as plain text

html_theme = "furo"
html_static_path, html_css_files = ["tables.css"], ["tables.css"]
html_extra_path = ["index.html"]
html_copy_source = html_show_copyright = False

CONTENTS = """
```{toctree}
:hidden:
:glob:
:caption: Notebooks
notebooks/*
```

```{toctree}
:hidden:
:glob:
:caption: Manual
docs/*
data/README
```
"""


def add_contents(app, page, source):
    """The sidebar's entries, which the README itself has no use for."""
    if page == root_doc:
        source[0] += CONTENTS


def setup(app):
    app.connect("source-read", add_contents)
