import re
import runpy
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


def test_demo_files_are_what_the_generator_makes(tmp_path):
    runpy.run_path(str(ROOT / "data/make_demo.py"))["main"](tmp_path)
    made, shipped = (
        {path.name: path.read_bytes() for path in each.iterdir()} for each in (tmp_path, ROOT / "agentir/demo")
    )
    assert made == shipped
