"""The text of PDF and Word files."""

from importlib.util import find_spec
from pathlib import Path

from agentir.errors import AgentIRError, import_extra

OFFICE_SUFFIXES = (".pdf", ".docx")
_EXTRA = "documents"


def can_read_office() -> bool:
    return all(map(find_spec, ("pypdf", "docx")))


def read_office(path: Path) -> tuple[str, str]:
    """The file's own title, if it has one, and its text. A scanned page has none."""
    read = _read_pdf if path.suffix.lower() == ".pdf" else _read_docx
    try:
        return read(path)
    except AgentIRError:
        raise
    except Exception as error:  # both libraries raise whatever their parsers meet
        raise AgentIRError(f"{path}: cannot be read ({error}). Save it again with no password, or move it.") from None


def _read_pdf(path: Path) -> tuple[str, str]:
    reader = import_extra("pypdf", _EXTRA).PdfReader(path)
    title = reader.metadata.title if reader.metadata else ""
    return str(title or ""), "\n\n".join(page.extract_text() for page in reader.pages)


def _read_docx(path: Path) -> tuple[str, str]:
    document = import_extra("docx", _EXTRA).Document(str(path))
    lines = []
    for block in document.iter_inner_content():
        is_table = hasattr(block, "rows")
        lines += [" | ".join(cell.text for cell in row.cells) for row in block.rows] if is_table else [block.text]
    return document.core_properties.title, "\n".join(filter(str.strip, lines))
