"""`agentir serve` beside a plain FastAPI, sentence-transformers and FAISS server, on the HotpotQA test searches.

python benchmarks/serving.py HOTPOT_RUN
"""

import http.client
import json
import random
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import psutil
from inputs import hotpot_episodes
from measure import spread

from agentir.index.index import Index

CLIENTS, ROUNDS, MIXED_REQUESTS = 16, 3, 10_000
SERIAL_REQUESTS = 48
BAD = [
    b"{",
    b"[]",
    b'{"query": ""}',
    b'{"query": "a", "k": 0}',
    b'{"query": NaN}',
    b"\xff",
    b'{"query": "a", "k": 1e9}',
]

Answer = tuple[int, float, list[str]]


def plain_server(run: str, port: str) -> None:
    """It does the work of our dense mode: the same model, input and vectors."""
    import faiss
    import uvicorn
    from fastapi import FastAPI
    from sentence_transformers import SentenceTransformer

    app, model, index = FastAPI(), SentenceTransformer(f"{run}/model"), Index.open(Path(run, "index"))
    documents = list(index.documents)
    flat = faiss.IndexFlatIP(index.parts.dimension)
    flat.add(index.vectors(range(len(index))))

    @app.post("/search")
    def search(body: dict[str, str]) -> dict[str, Any]:
        text = "\n\n".join(f"{name.capitalize()}: {value}" for name, value in body.items())
        scores, rows = flat.search(model.encode([text if len(body) > 1 else body["query"]]), 5)
        found = zip((documents[row] for row in rows[0]), scores[0].tolist(), strict=True)
        return {"hits": [{"id": doc.id, "score": score, "title": doc.title, "text": doc.text} for doc, score in found]}

    uvicorn.run(app, port=int(port), log_level="warning")


def client(port: int, bodies: list[bytes]) -> list[Answer]:
    connection, answers = http.client.HTTPConnection("127.0.0.1", port), []
    for body in bodies:
        started = time.perf_counter()
        connection.request("POST", "/search", body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        hits = json.loads(response.read()).get("hits", [])
        answers.append((response.status, time.perf_counter() - started, [hit["id"] for hit in hits]))
    return answers


def load(port: int, bodies: list[bytes], clients: int) -> tuple[float, list[Answer]]:
    """Requests a second, and the answers in order."""
    started, share = time.perf_counter(), len(bodies) // clients
    with ThreadPoolExecutor(clients) as pool:
        parts = list(pool.map(lambda number: client(port, bodies[number * share :][:share]), range(clients)))
    return clients * share / (time.perf_counter() - started), [answer for part in parts for answer in part]


def start(stack: ExitStack, command: list[str]) -> tuple[int, psutil.Process]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    process = stack.enter_context(subprocess.Popen([sys.executable, *command, str(port)]))
    stack.callback(process.terminate)
    while process.poll() is None:
        try:
            socket.create_connection(("127.0.0.1", port)).close()
            return port, psutil.Process(process.pid)
        except OSError:
            time.sleep(0.2)
    raise SystemExit("A server did not start.")


def compare_servers(kind: str, episodes: list[list[dict[str, str]]], count: int, ports: dict[str, int]) -> None:
    """A client sends an episode's searches in order. None is timed twice, since our server remembers recent vectors."""
    shuffled = random.Random(0).sample(episodes, len(episodes))
    unused = iter(dict.fromkeys(json.dumps(request).encode() for episode in shuffled for request in episode))
    warm_up = list(islice(unused, 2 * CLIENTS))
    for port in ports.values():
        load(port, warm_up, CLIENTS)
    rates: dict[str, list[float]] = {name: [] for name in ports}
    latencies: dict[str, list[float]] = {name: [] for name in ports}
    for _ in range(ROUNDS):
        together = list(islice(unused, count))
        alone = list(islice(unused, SERIAL_REQUESTS))
        for name, port in ports.items():
            rates[name].append(load(port, together, CLIENTS)[0])
            latencies[name].append(1000 * median(seconds for _, seconds, _ in client(port, alone)))
    for name in ports:
        ratios = [ours / peers for ours, peers in zip(rates[name], rates["peer"], strict=True)]
        print(f"{kind}, {name}: {spread(rates[name], 0)} a second, {spread(ratios)} x the peer; ", end="")
        print(f"alone {spread(latencies[name], 1)} ms", flush=True)


def check_concurrent_hits(command: list[str], bodies: list[bytes]) -> None:
    hits = []
    for clients in (1, CLIENTS):
        with ExitStack() as stack:
            _, answers = load(start(stack, command)[0], bodies, clients)
        hits.append([found for _, _, found in answers])
    same = sum(serial == concurrent for serial, concurrent in zip(*hits, strict=True))
    print(f"{same} of {len(bodies)} concurrent requests got the hits of serial ones.", flush=True)


def main(run: str) -> None:
    """Each measurement starts its own servers, so that none finds the vectors that another left in a cache."""
    episodes = [episode.requests for episode in hotpot_episodes(Index.open(Path(run, "index")))]
    requests = [request for episode in episodes for request in episode]
    whole = [[{"question": r.question, "reasoning": r.reasoning, "query": r.query} for r in own] for own in episodes]
    bare = [[{"query": request.query}] for request in requests]
    ours = ["-m", "agentir", "serve", run]
    commands = {
        "peer": [__file__, run],
        "default": [*ours, "--port"],
        "fp32": [*ours, "--set", "encoder.request_precision=fp32", "--port"],
    }
    for kind, sent, count in (("whole requests", whole, 160), ("bare queries", bare, 320)):
        with ExitStack() as stack:
            compare_servers(kind, sent, count, {name: start(stack, command)[0] for name, command in commands.items()})
    last_searches = [json.dumps(own[-1]).encode() for own in whole if own]
    check_concurrent_hits(commands["default"], last_searches[:SERIAL_REQUESTS])

    with ExitStack() as stack:
        (port, process), statuses, resident = start(stack, commands["default"]), Counter[int](), []
        for part in range(5):
            numbers = range(part * MIXED_REQUESTS // 5, (part + 1) * MIXED_REQUESTS // 5)
            good = (json.dumps({"query": f"{requests[n % len(requests)].query} {n}"}).encode() for n in numbers)
            mixed = [body if n % 2 else BAD[n % len(BAD)] for n, body in zip(numbers, good, strict=True)]
            statuses.update(answer[0] for answer in load(port, mixed, CLIENTS)[1])
            resident.append(round(process.memory_info().rss / 1e6))
        print(f"Mixed requests by status: {dict(statuses)}; MB resident after each fifth: {resident}")


if __name__ == "__main__":
    plain_server(*sys.argv[1:]) if sys.argv[2:] else main(sys.argv[1])
