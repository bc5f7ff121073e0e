"""Objects as Python prints them, such as `[Document(id='d1', page_content='...')]`. Nothing is run."""

import ast
import warnings
from typing import Any

from agentir.formats.fields import MAX_LITERAL_CHARACTERS
from agentir.util.text import replace_surrogates


def parse_printed_objects(text: str) -> list[Any] | None:
    """Each object becomes a dict of its named arguments. Gives None if the text is no such list."""
    if len(text) > MAX_LITERAL_CHARACTERS or not text.endswith(")]"):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text.strip(), mode="eval").body
        return _value(tree) if isinstance(tree, ast.List) else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _value(node: ast.expr | None) -> Any:
    if isinstance(node, ast.Call):
        return {argument.arg: _value(argument.value) for argument in node.keywords if argument.arg}
    if isinstance(node, ast.Dict):
        return {str(_value(key)): _value(value) for key, value in zip(node.keys, node.values, strict=True)}
    if isinstance(node, ast.List | ast.Tuple):
        return list(map(_value, node.elts))
    value = node.value if isinstance(node, ast.Constant) else None
    return replace_surrogates(value)[0] if isinstance(value, str) else value
