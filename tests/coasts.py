"""Generated two-hop questions about made-up coasts, which a tiny random model can learn."""

import json
import random
from pathlib import Path
from typing import Any, NamedTuple

Json = dict[str, Any]

COASTS = 40
STARTS = "Al Bren Cor Dun El Far Gal Hal Ith Jor Kel Lor Mar Nor Os Pel Quin Ros Sel Tor Ul Var Wen Yar"
ENDS = "bury dale fell ford haven holm mere moor ness stead thorpe wick"
GOODS = ["salt", "slate", "wool", "timber", "herring", "copper", "barley", "glass"]

# One document of each kind per coast. Each names another, which makes the second hop.
DOCUMENTS = {
    "ship": (
        "{ship} (ship)",
        "The {ship} is a cargo steamer launched in {launched}. She was built by {yard} Shipworks.",
    ),
    "yard": (
        "{yard} Shipworks",
        "{yard} Shipworks is a shipyard founded in {founded}. Its slipways are in the town of {town}.",
    ),
    "town": (
        "{town}",
        "{town} is a port town of {population} people that trades in {goods}. It lies on the River {river}.",
    ),
    "river": ("River {river}", "The River {river} is {length} km long. Its mouth is marked by the {light} Lighthouse."),
    "light": (
        "{light} Lighthouse",
        "The {light} Lighthouse is a tower {height} metres tall. It was first lit after the {ship} ran aground.",
    ),
}


class Kind(NamedTuple):
    """A two-hop question. `vague` is a second query that makes sense only with its reasoning."""

    first: str
    second: str
    question: str
    answer: str
    link: str
    vague: str


KINDS = [
    Kind(
        "ship",
        "yard",
        "When was the yard that built the {ship} founded?",
        "founded",
        "who built it",
        "year the shipyard was founded",
    ),
    Kind(
        "yard",
        "town",
        "How many people live in the town of {yard} Shipworks?",
        "population",
        "which town it is in",
        "population of the town",
    ),
    Kind(
        "town",
        "river",
        "How long is the river that {town} lies on?",
        "length",
        "which river it lies on",
        "length of the river",
    ),
    Kind(
        "river",
        "light",
        "How tall is the lighthouse at the mouth of the {river}?",
        "height",
        "which lighthouse marks it",
        "height of the lighthouse",
    ),
]
OPENINGS = {
    "terse": ["Two steps here. Not {guess}, I think.", "I do not know this offhand, unless it is {guess}."],
    "wordy": [
        "Let me think about this step by step. At first I thought of {guess} or {other}, but those were guesses.",
        "This needs more than one search. It might be {guess} or {other}, though nothing supports either.",
    ],
}


def make_coasts(rng: random.Random) -> list[Json]:
    names = [start + end for start in STARTS.split() for end in ENDS.split()]
    rng.shuffle(names)
    ranges = {
        "launched": (1880, 1930),
        "founded": (1790, 1870),
        "population": (2000, 60000),
        "length": (20, 400),
        "height": (12, 60),
    }
    return [
        {kind: names.pop() for kind in DOCUMENTS}
        | {fact: rng.randint(*bounds) for fact, bounds in ranges.items()}
        | {"goods": rng.choice(GOODS)}
        for _ in range(COASTS)
    ]


def document(kind: str, coast: Json) -> Json:
    title, text = DOCUMENTS[kind]
    return {"id": f"{kind}-{coast[kind].lower()}", "title": title.format(**coast), "text": text.format(**coast)}


def search(number: int, reasoning: str, query: str, found: list[Json]) -> list[Json]:
    call = {
        "id": f"call_{number}",
        "type": "function",
        "function": {"name": "search", "arguments": json.dumps({"query": query})},
    }
    hits = [{"docid": hit["id"], "title": hit["title"]} for hit in found]
    return [
        {"role": "assistant", "reasoning_content": reasoning, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(hits)},
    ]


def episode(question: Json, kind: Kind, coast: Json, others: list[Json], rng: random.Random) -> Json:
    """The logged retriever reads only the query, so a vague one brings back the wrong documents."""
    agent, is_vague = rng.choice(list(OPENINGS)), rng.random() < 0.6
    first, second = document(kind.first, coast), document(kind.second, coast)
    wrong = [document(kind.second, other) for other in rng.sample(others, 3)]
    opening = rng.choice(OPENINGS[agent]).format(
        guess=wrong[0]["title"], other=document(kind.second, rng.choice(others))["title"]
    )
    messages = [
        {"role": "user", "content": question["question"]},
        *search(1, f"{opening} I will look up {first['title']} to see {kind.link}.", first["title"], [first]),
        *search(
            2,
            f"{opening} The result points to {second['title']}. That is the one I need to read about next.",
            kind.vague if is_vague else f"{second['title']} {kind.answer}",
            wrong[1:] if is_vague else [second, wrong[1]],
        ),
        {"role": "assistant", "content": f"<answer>{'unknown' if is_vague else question['answer']}</answer>"},
    ]
    return {
        "id": f"e{question['id'][1:]}",
        "question_id": question["id"],
        "agent": f"generated-{agent}",
        "correct": not is_vague,
        "messages": messages,
    }


def write(folder: Path) -> None:
    rng = random.Random(0)
    coasts = make_coasts(rng)
    questions: list[Json] = []
    logs = []
    for coast in coasts:
        for kind in KINDS:
            question = {
                "id": f"q{len(questions) + 1}",
                "question": kind.question.format(**coast),
                "answer": str(coast[kind.answer]),
                "gold_ids": [document(hop, coast)["id"] for hop in (kind.first, kind.second)],
            }
            questions.append(question)
            logs.append(episode(question, kind, coast, [other for other in coasts if other is not coast], rng))
    corpus = [document(kind, coast) for coast in coasts for kind in DOCUMENTS]
    for name, rows in (("corpus", corpus), ("questions", questions), ("logs", logs)):
        (folder / f"{name}.jsonl").write_bytes("".join(json.dumps(row) + "\n" for row in rows).encode())
