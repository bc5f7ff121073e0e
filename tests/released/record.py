"""Records a release: its surface, a sample of each format that it stores, and the hits that its run gives.

Run it once, with the release installed, and never again for that folder:

    PYTHONPATH=tests python tests/released/record.py tests/fixtures/COMMIT
"""

import asyncio
import json
import os
import shutil
import sys
from pathlib import Path

from helpers import chat_episode, make_tiny_model, tool_call, write_jsonl
from scripted import ScriptedServer, reply

import agentir
from agentir import Hit, SearchRequest, Step
from agentir.config import Config
from agentir.serve.service import Service
from released.surface import describe_surface

MILLS = 40
QUESTION = "Who founded mill3a mill3b?"
REQUESTS = {
    "bare": SearchRequest("mill3a"),
    "one character": SearchRequest("wheel 3"),
    "reasoning": SearchRequest("mill3a mill3b", "Find its founder."),
    "whole": SearchRequest("mill3a mill3b", "Find its founder.", QUESTION),
    "history": SearchRequest("founder", "It is a mill.", QUESTION, (Step("mill3a", hits=(Hit("m3"),)),)),
    "exclude": SearchRequest("mill3a mill3b", "Find its founder.", QUESTION, exclude=frozenset({"m3"})),
}
SEARCHES = {
    "run": ("run", {}),
    "run, dense": ("run", {"mode": "dense"}),
    "run, bm25": ("run", {"mode": "bm25"}),
    "run, query": ("run", {"context": "query"}),
    "run, fixed": ("run", {"search": {"bm25_weight": 0.5}}),
    "run, skipping": ("run", {"search": {"skip_seen": True}}),
    "index": ("run/index", {}),
    "index, dense": ("run/index", {"mode": "dense"}),
}
INPUTS = {name: f"{name}.jsonl" for name in ("corpus", "questions", "logs")}


def found_hits(folder):
    found = {}
    for name, (path, options) in SEARCHES.items():
        results = agentir.load(folder / path, **options).search(list(REQUESTS.values()))
        found[name] = {key: {hit.id: hit.score for hit in hits} for key, hits in zip(REQUESTS, results, strict=True)}
    return found


def respond(body):
    """Searches once and answers, and marks any answer as correct."""
    if "tools" not in body:
        return reply("correct: yes")
    if body["messages"][-1]["role"] == "tool":
        return reply("<answer>given0</answer>")
    return reply(None, tool_call("search", {"query": "mill0a"}, "c"))


def write_inputs():
    corpus, questions, logs = [], [], []
    for n in range(MILLS):
        mill, question = f"mill{n}a mill{n}b", f"Who founded mill{n}a mill{n}b?"
        corpus.append({"id": f"m{n}", "title": mill, "text": f"Wheel {n}, founded by given{n} family{n}."})
        corpus.append({"id": f"p{n}", "title": f"given{n} family{n}", "text": "Born by the river."})
        questions.append({"id": str(n), "question": question, "answer": f"given{n}", "gold_ids": [f"m{n}", f"p{n}"]})
        logs.append(chat_episode(question, ("Find its founder.", mill, [{"docid": f"m{n}"}]), id=f"e{n}"))
    for name, rows in {"corpus": corpus, "questions": questions, "logs": logs}.items():
        write_jsonl(Path(INPUTS[name]), rows)
    return json.dumps([corpus, logs])


def main(folder):
    folder.mkdir()
    os.chdir(folder)
    model = make_tiny_model(Path("run/base"), write_inputs(), width=16)
    training = {"epochs": 4, "learning_rate": 3e-3}
    agentir.run(out="run", model=model, train=training, **INPUTS)
    agentir.import_logs(INPUTS["logs"], out="trajectories.jsonl", corpus=INPUTS["corpus"])
    agentir.export_vectors("run", out="vectors.parquet")
    agentir.export_files(
        str(write_jsonl(Path("two.jsonl"), [{"id": "007", "title": "Salt", "text": "a"}])), out="files"
    )
    agentir.ablate(out="grid", model=model, grid={"trained": [False]}, **INPUTS)
    with ScriptedServer() as server:
        server.respond = respond
        chat = {"llm": {"url": server.url, "model": "scripted"}, "judge": {"model": "judge"}}
        agentir.run_agent("run", out="live", questions=INPUTS["questions"], agent={"limit": 1}, **chat)
    service = Service(Path("run"), Config(serve={"log": "requests.jsonl"}))
    asyncio.run(service.search([REQUESTS["whole"]], 2))

    Path("surface.json").write_text(json.dumps(describe_surface(Path("run/index")), indent=1) + "\n")
    Path("hits.json").write_text(json.dumps(found_hits(Path()), indent=1) + "\n")
    # These two name a model by its absolute path, which means nothing on another machine.
    shutil.rmtree("grid/indexes")
    summary = Path("live/summary.json")
    summary.write_text(summary.read_text().replace(f"{Path.cwd()}/", ""))
    for pattern in ("two.jsonl", "**/*.lock", "*/report.html", "*/report.md", "*/report.csv"):
        for path in Path().glob(pattern):
            path.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
