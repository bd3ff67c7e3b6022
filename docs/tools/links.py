"""A hook for MkDocs: files of the repository that a page links to are copied into the site."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]
_OUTSIDE = re.compile(r"\]\(\.\./([^)#]+)[^)]*\)")


def _name_in_site(path):
    """A browser shows text, where it would download a script or a page of Markdown."""
    return f"repository/{path}" + ".txt" * (not path.endswith(".ipynb"))


def on_files(files, config):
    pages = (own.content_string for own in files.documentation_pages())
    for path in {path for text in pages for path in _OUTSIDE.findall(text)}:
        content = (ROOT / path).read_bytes()
        files.append(File.generated(config, _name_in_site(path), content=content))
    return files


def on_page_markdown(markdown, **_):
    return _OUTSIDE.sub(lambda link: f"]({_name_in_site(link[1])})", markdown)
