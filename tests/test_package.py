import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    "command",
    [["--help"], ["run", "--help"], ["import", "LOGS", "--out", "out"], ["search", "INDEX", "a", "--mode", "bm25"]],
)
def test_light_commands_import_nothing_heavy(tmp_path, demo, demo_index, command):
    arguments = [{"LOGS": demo["logs"], "INDEX": demo_index}.get(part, part) for part in command]
    run = [sys.executable, "-X", "importtime", "-m", "agentir", *arguments]
    imports = subprocess.run(run, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    modules = set(re.findall(r"\| +(\w+)$", imports, re.MULTILINE))
    assert "typer" in modules
    assert not modules & {"torch", "faiss", "transformers", "datasets", "matplotlib"}


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="a GPU is used through torch")
def test_searching_and_serving_import_no_torch(demo_run, demo_index):
    script = """
import sys, agentir
from pathlib import Path
from agentir.config import Config
from agentir.serve.app import make_app
from agentir.serve.service import Service
from fastapi.testclient import TestClient
for folder in sys.argv[1:]:
    assert agentir.load(folder).search([agentir.SearchRequest("river", "I need the town.", "Which river?")])[0]
    client = TestClient(make_app(Service(Path(folder), Config())), "http://127.0.0.1")
    assert client.post("/search", json={"query": "river"}).json()["hits"]
    assert client.post("/v1/rerank", json={"query": "river", "documents": ["a new text"]}).json()["results"]
print(sorted({"torch", "transformers", "onnxruntime"} & sys.modules.keys()))
"""
    done = subprocess.run([sys.executable, "-c", script, demo_run, demo_index], capture_output=True, text=True)
    assert done.stdout.strip() == "['onnxruntime']", done.stderr


def test_demo_files_are_what_the_generator_makes(tmp_path):
    runpy.run_path(str(ROOT / "data/make_demo.py"))["main"](tmp_path)
    made, shipped = (
        {path.name: path.read_bytes() for path in each.iterdir()} for each in (tmp_path, ROOT / "agentir/demo")
    )
    assert made == shipped
