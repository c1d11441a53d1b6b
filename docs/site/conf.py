"""The manual as a site, built by Sphinx from the same Markdown that is read in the repository."""

from sphinx.application import Sphinx

# The sidebar. A page of docs/ that is missing here fails the build.
NAVIGATION = {
    "Getting started": "tutorial concepts",
    "Loading text": "corpora treebanks records chats",
    "Capturing": "models modules surprisal attention features edits training",
    "Your own data": "writing importing adding",
    "Asking questions": "sql cookbook ranking probing analyses plots explorer batches",
    "Sharing and scaling": "sharing speed durability cluster",
    "Studies": "reading-times lstm-syntax elman-lstm",
    "Reference": "api cli format performance",
    "Development": "architecture contributing",
}

project = html_title = "actstore"
extensions = ["myst_parser"]

# The source folder is the whole repository, so that relative links mean what they mean on GitHub.
root_doc = "README"
include_patterns = ["README.md", "docs/*.md"]
exclude_patterns = [".*", "build"]

myst_heading_anchors = 4
smartquotes = False  # or --flags would get dashes
suppress_warnings = ["misc.highlighting_failure"]  # Pygments does not know all of DuckDB's SQL

html_theme = "furo"
html_static_path = ["style.css"]
html_css_files = ["style.css"]
html_copy_source = html_show_copyright = html_use_index = False


def add_navigation(app: Sphinx, name: str, source: list[str]) -> None:
    """Give the home page its tables of contents, so that README.md stays plain Markdown."""
    if name == root_doc:
        for caption, pages in NAVIGATION.items():
            entries = "".join(f"docs/{page}\n" for page in pages.split())
            source[0] += f"\n```{{toctree}}\n:caption: {caption}\n:hidden:\n\n{entries}```\n"


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_navigation)
