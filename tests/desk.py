"""A generated support desk whose cases recur. Each needs its topic's article, and a policy that no request names."""

import random
import zlib

import numpy as np
from helpers import chat_episode

from agentir import Document, SearchRequest

TOPICS = 8
CASES = 48
_FILLER = [
    "please",
    "today",
    "again",
    "urgent",
    "account",
    "help",
    "money",
    "branch",
    "week",
    "customer",
    "online",
    "letter",
]


class WordEncoder:
    """A sum of fixed random vectors, one for each word."""

    fingerprint = "words-1"

    def encode_documents(self, texts):
        return [sum(map(self._vector, text.lower().split()), np.zeros(64)) for text in texts]

    encode_queries = encode_documents

    def _vector(self, word):
        return np.random.default_rng(zlib.crc32(word.encode())).normal(size=64)


def documents():
    chance = random.Random(0)
    articles = [Document(f"a{n}", f"topic{n} item{n} explained", f"Article{n}", {"tenant": "a"}) for n in range(TOPICS)]
    policies = [Document(f"p{n}", f"clause{n} rule{n}", f"Policy{n}", {"tenant": "ab"[n % 2]}) for n in range(TOPICS)]
    notes = [
        Document(f"n{n}", f"note{n} {' '.join(chance.sample(_FILLER, 3))}", metadata={"tenant": "b", "year": 2000 + n})
        for n in range(60)
    ]
    return articles + policies + notes


def request(topic, case=0, **fields):
    filler = " ".join(random.Random(case).sample(_FILLER, 2))
    question = f"case{case} about topic{topic} item{topic} {filler}"
    return SearchRequest(f"topic{topic} {filler}", f"Look up item{topic}", question, **fields)


def questions():
    return [
        {"id": str(case), "question": request(case % TOPICS, case).question, "gold_ids": gold(case % TOPICS)}
        for case in range(CASES)
    ]


def chats():
    asked = [request(case % TOPICS, case) for case in range(CASES)]
    return [
        chat_episode(each.question, (each.reasoning, each.query, [{"docid": f"a{case % TOPICS}"}]), id=f"chat{case}")
        for case, each in enumerate(asked)
    ]


def gold(topic):
    return [f"a{topic}", f"p{topic}"]
