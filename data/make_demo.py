"""Generates the demo: a ferry company's help desk. Every name and fact is made up, and the logs come from templates.

Usage: python data/make_demo.py agentir/demo
"""

import json
import random
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

Json = dict[str, Any]

CASES = 128
ISLANDS = [
    "Alholm",
    "Brenwick",
    "Cordale",
    "Dunmere",
    "Elness",
    "Farhaven",
    "Galmoor",
    "Ithfell",
    "Kelstead",
    "Norbury",
]
DAYS = ["Monday", "Friday", "Saturday", "Sunday"]
HITS = 3


class Topic(NamedTuple):
    """A case needs its island's page and, by its fare, a staff rule that no customer knows to ask for."""

    name: str
    page: str
    rules: dict[str, str]
    asked: list[str]  # each with the few words that the agent searches for, after a bar


TOPICS = [
    Topic(
        "animals",
        "Animals travel in the kennels on deck {n} of the {island} boat.",
        {"Saver": "Quote the cleaning levy before any living cargo is added.", "Flex": "Ask for a vet's letter."},
        ["Can my dog come along?|dog on board", "I am moving house with two cats.|cats", "Is a puppy allowed?|puppy"],
    ),
    Topic(
        "cycles",
        "The {island} boat has {n} racks for cycles beside the ramp.",
        {"Saver": "Racks are not held. Offer the waiting list.", "Flex": "Batteries are declared on form D4."},
        ["May I bring my bike?|bike", "We ride a tandem.|tandem space", "What about my e-scooter?|scooter allowed"],
    ),
    Topic(
        "refunds",
        "Refunds for {island} sailings are paid by the harbour office within {n} days.",
        {"Saver": "Issue a voucher, never cash.", "Flex": "Return the whole sum to the original card."},
        ["I want my money back.|money back", "I am ill and cannot go.|cannot travel", "Please cancel it.|cancel trip"],
    ),
    Topic(
        "assistance",
        "Passengers who need assistance board the {island} boat at gate {n}.",
        {"Saver": "Add one companion at no charge.", "Flex": "Tell the purser a day ahead, and hold a lower cabin."},
        ["My father uses a wheelchair.|wheelchair", "I cannot manage stairs.|stairs lift", "I am blind.|blind help"],
    ),
    Topic(
        "disruption",
        "The {island} boat stays in port when the wind passes force {n}.",
        {"Saver": "Move the party to the next departure with room.", "Flex": "Offer a hotel night and meals."},
        ["A storm is forecast.|storm", "The boat never left.|boat did not leave", "Will fog delay us?|fog delay"],
    ),
    Topic(
        "vehicles",
        "The vehicle deck of the {island} boat takes anything under {n} metres.",
        {"Saver": "Charge by length, and round up.", "Flex": "Gas bottles are sealed at the quay."},
        ["We have a camper van.|camper van", "Can I tow a trailer?|trailer", "I am taking the car.|car price"],
    ),
    Topic(
        "baggage",
        "Baggage for {island} is handed in at desk {n}.",
        {"Saver": "Weigh each item beyond the first.", "Flex": "Book a porter, and insure to the stated value."},
        ["I have three suitcases.|suitcases", "Can I take a cello?|cello", "We carry surfboards.|surfboard"],
    ),
    Topic(
        "children",
        "Children under {n} need an adult with them on the {island} boat.",
        {"Saver": "Infants must still be put on the manifest.", "Flex": "Take a guardian's signature on form M2."},
        ["My son is going alone.|son alone", "We have a baby.|baby ticket", "It is a school outing.|school group"],
    ),
]
REASONING = {
    "terse": "A {fare} booking to {island}. I will look this up.",
    "wordy": "Let me think. The customer sails to {island} on a {fare} fare, so I should check what applies there.",
}


def make_corpus(chance: random.Random) -> list[Json]:
    """The forum's posts use the customers' own words, and answer nothing."""
    documents = []
    for number, topic in enumerate(TOPICS, 1):
        for island in ISLANDS:
            text = topic.page.format(island=island, n=chance.randint(5, 9))
            documents.append((f"{topic.name}-{island.lower()}", f"{island}: {topic.name}", text))
        for fare, rule in topic.rules.items():
            documents.append((rule_id(topic, fare), f"Staff rule {number}{fare[0]}", f"{fare} fares. {rule}"))
        for asked in topic.asked * 3:
            island = chance.choice(ISLANDS)
            text = f"{asked.partition('|')[0]} Has anyone tried this going to {island}?"
            documents.append((f"forum-{len(documents)}", "Forum post", text))
    return [{"id": key, "title": title, "text": text} for key, title, text in documents]


def rule_id(topic: Topic, fare: str) -> str:
    return f"rule-{topic.name}-{fare.lower()}"


def search(number: int, reasoning: str, query: str, corpus: list[Json]) -> list[Json]:
    """The logged retriever counts the query's words."""
    words = set(re.findall(r"\w+", query.lower()))
    found = sorted(
        corpus, key=lambda each: -len(words & set(re.findall(r"\w+", f"{each['title']} {each['text']}".lower())))
    )
    hits = [{"docid": hit["id"], "title": hit["title"]} for hit in found[:HITS]]
    function = {"name": "search", "arguments": json.dumps({"query": query})}
    call = {"id": f"call_{number}", "type": "function", "function": function}
    return [
        {"role": "assistant", "reasoning_content": reasoning, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(hits)},
    ]


def make_case(number: int, corpus: list[Json], chance: random.Random) -> tuple[Json, Json]:
    """Some topics are much more common than others, so the test cases have rare ones too."""
    (topic,) = chance.choices(TOPICS, [1 / rank for rank in range(1, len(TOPICS) + 1)])
    asked, query = chance.choice(topic.asked).split("|")
    island = chance.choice(ISLANDS)
    fare = chance.choice(list(topic.rules))
    agent = chance.choice(list(REASONING))
    text = f"{asked} I have a {fare} ticket to {island} on {chance.choice(DAYS)}, booking {1000 + number}."
    gold = [f"{topic.name}-{island.lower()}", rule_id(topic, fare)]
    messages = [
        {"role": "user", "content": text},
        *search(1, REASONING[agent].format(island=island, fare=fare), query, corpus),
        *search(2, "Those results do not settle it. I will try again with the route.", f"{island} {query}", corpus),
        {"role": "assistant", "content": "I am not sure. A colleague will write to you."},
    ]
    episode = {"id": f"e{number}", "question_id": f"q{number}", "agent": f"generated-{agent}", "messages": messages}
    return {"id": f"q{number}", "question": text, "gold_ids": gold}, episode


def main(folder: Path) -> None:
    chance = random.Random(0)
    corpus = make_corpus(chance)
    questions, logs = zip(*(make_case(number, corpus, chance) for number in range(1, CASES + 1)), strict=True)
    for name, rows in (("corpus", corpus), ("questions", questions), ("logs", logs)):
        (folder / f"{name}.jsonl").write_bytes("".join(json.dumps(row) + "\n" for row in rows).encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
