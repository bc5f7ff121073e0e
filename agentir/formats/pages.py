"""One text, Markdown, HTML, PDF or Word file as a document."""

import re
from pathlib import Path
from typing import Any

import yaml

from agentir.formats.fields import field_name
from agentir.formats.office import OFFICE_SUFFIXES, read_office
from agentir.formats.textfile import TextFile, data_suffix
from agentir.records import Document
from agentir.util.progress import log
from agentir.util.text import replace_surrogates, shorten

_HTML = (".html", ".htm", ".xhtml")
_MARKDOWN = (".md", ".markdown", ".mdx")
PAGE_SUFFIXES = (".txt", ".text", ".rst", *_MARKDOWN, *_HTML)

_FRONT_MATTER_TITLE = re.compile(r"---[ \t]*\n(?:(?!---).*\n){0,20}?title:(.*)", re.IGNORECASE)
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)\n---", re.DOTALL)
_FRONT_MATTER_CHARACTERS = 20_000
_HEADING = re.compile(r"\s*# (.*)")
_BLOCKS = (
    "address, article, aside, blockquote, br, dd, div, dt, figcaption, footer, h1, h2, h3, h4, h5, h6, "
    "header, hr, li, main, p, pre, section, td, th, tr"
)


def read_page(path: Path, document_id: str) -> Document:
    """The title is the page's own, else its file name."""
    title, text = read_office(path) if path.suffix.lower() in OFFICE_SUFFIXES else ("", TextFile(path).read())
    text = replace_surrogates(text)[0].strip()
    metadata = front_matter(text) if data_suffix(path) in _MARKDOWN else {}
    if data_suffix(path) in _HTML:
        title, text = _html_title_and_text(text)
    elif data_suffix(path) in _MARKDOWN and (heading := _HEADING.match(text)):
        title = heading[1].strip()
        text = text[heading.end() :].strip()
    title = title or front_matter_title(text) or Path(path.name.removesuffix(".gz")).stem
    return Document(replace_surrogates(document_id)[0], text, replace_surrogates(title)[0], metadata)


def front_matter(text: str) -> dict[str, Any]:
    """The fields other than the title. Each value is text, so that `007` and `no` stay as they were typed."""
    block = _FRONT_MATTER.match(text[:_FRONT_MATTER_CHARACTERS])
    if not block:
        return {}
    try:
        has_aliases = any(
            isinstance(token, yaml.AliasToken) for token in yaml.scan(block[1])
        )  # which can expand hugely
        fields = None if has_aliases else yaml.load(block[1], yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        log.warning("A page's front matter is not plain YAML, so it has no metadata: %s", shorten(block[1], 60))
        return {}
    return {field_name(name): value for name, value in fields.items() if field_name(name) != "title" and value}


def front_matter_title(text: str) -> str:
    match = _FRONT_MATTER_TITLE.match(text)
    return match[1].strip().strip("\"'") if match else ""


def _html_title_and_text(html: str) -> tuple[str, str]:
    from selectolax.lexbor import LexborHTMLParser

    page = LexborHTMLParser(html)
    page.strip_tags(["script", "style", "noscript", "template", "nav", "svg"])
    heading = page.css_first("title") or page.css_first("h1")
    title = " ".join(heading.text().split()) if heading else ""
    for block in page.css(_BLOCKS):
        block.insert_before("\n")
        block.insert_after("\n")
    lines = (" ".join(line.split()) for line in (page.body.text() if page.body else "").splitlines())
    return title, "\n".join(line for line in lines if line)
