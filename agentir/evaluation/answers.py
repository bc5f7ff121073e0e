"""Reads and scores an agent's final answer."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Container, Sequence
from statistics import fmean

from agentir.llm.prompter import Prompter
from agentir.records import Question

JUDGE_PROMPT = """Decide whether a response gives the correct answer to a question.

Question: {question}
Correct answer: {answers}
Response: {response}

Another wording of the same answer is correct. A vague, hedged or different answer is not.
End with a line that is exactly "correct: yes" or "correct: no"."""

_ARTICLES = {"a", "an", "the"}
_CONFIDENCE = re.compile(r"Confidence\W{0,6}?(\d{1,3}(?:\.\d+)?|\.\d+) ?(%?)", re.IGNORECASE)
_CITATION = re.compile(r"[\[【]([^\[\]【】]{1,300})[\]】]")
_VERDICT = re.compile(r"\bcorrect\W{0,3}:\W{0,4}(yes|no)\b", re.IGNORECASE)
_CALIBRATION_BIN = 100


def answer_words(text: str) -> list[str]:
    """SQuAD's normalisation, with punctuation as Unicode defines it."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    kept = "".join(character for character in folded if unicodedata.category(character)[0] not in "PS")
    return [word for word in kept.split() if word not in _ARTICLES] or kept.split() or folded.split()


def exact_match(answer: str, expected: Sequence[str]) -> bool:
    return bool(answer.strip()) and any(answer_words(answer) == answer_words(text) for text in expected)


def f1(answer: str, expected: Sequence[str]) -> float:
    given = Counter(answer_words(answer))
    wanted = (Counter(answer_words(text)) for text in expected)
    return max((2 * (given & words).total() / (given.total() + words.total() or 1) for words in wanted), default=0.0)


def judge(prompter: Prompter, question: Question, response: str) -> bool | None:
    """None if the judge never gives a verdict."""

    def verdict(reply: str) -> bool | None:
        verdicts = _VERDICT.findall(reply)
        return verdicts[-1].lower() == "yes" if verdicts else None

    prompt = JUDGE_PROMPT.format(question=question.text, answers=" or ".join(question.answers), response=response)
    return prompter.ask(prompt, verdict, "Do not leave out that last line.")


def stated_confidence(response: str) -> float:
    """From 0 to 1. An agent that states none is taken to be sure, as in BrowseComp-Plus."""
    stated = _CONFIDENCE.findall(response)
    if not stated:
        return 1.0
    number, percent_sign = stated[-1]
    is_fraction = not percent_sign and "." in number and float(number) <= 1
    return float(number) if is_fraction else min(float(number), 100) / 100


def cited_ids(response: str, corpus_ids: Container[str]) -> set[str]:
    """What stands in brackets. Words with no digit count only if they are ids, which leaves out `[sic]`."""
    cited = set()
    for inside in _CITATION.findall(response):
        parts = [inside] if inside in corpus_ids else [part.strip() for part in re.split("[,;]", inside)]
        ids = (re.sub(r"^doc(?:id)?[ :]+", "", part, flags=re.IGNORECASE) for part in parts)
        cited |= {key for key in ids if key in corpus_ids or re.fullmatch(r"[^\s\d]*\d\S*", key)}
    return cited


def calibration_error(confidences: Sequence[float], outcomes: Sequence[bool]) -> float | None:
    """RMS gap between confidence and accuracy, in bins of 100 by confidence. The last bin takes the remainder."""
    pairs = sorted(zip(confidences, outcomes, strict=True), key=lambda pair: pair[0])
    if not pairs:
        return None
    starts = range(0, max(len(pairs) - _CALIBRATION_BIN, 0) + 1, _CALIBRATION_BIN)
    bins = [pairs[start:end] for start, end in zip(starts, [*starts[1:], len(pairs)], strict=True)]
    return math.sqrt(
        sum(len(b) * fmean(confidence - correct for confidence, correct in b) ** 2 for b in bins) / len(pairs)
    )
