"""Finds the short answer in an agent's last reply."""

import re

_EXACT_ANSWER = re.compile(r"Exact Answer[*_]{0,2}:[*_\s]{0,20}(.+)", re.IGNORECASE)
_TRAILING_CITATIONS = re.compile(r"(?<=\S)(?: ?[\[【][^\[\]【】]{1,100}[\]】]){1,20}\.?$")


def short_answer(reply: str) -> str:
    """The last `Exact Answer:` line or `<answer>` block, else all that is not reasoning."""
    reply = reply.rpartition("</think>")[2] or reply
    if "<answer>" in reply:
        reply = reply.rpartition("<answer>")[2].partition("</answer>")[0]
    lines = _EXACT_ANSWER.findall(reply)
    if lines:
        return _TRAILING_CITATIONS.sub("", lines[-1].strip(" *_\r"))
    return reply.strip()
