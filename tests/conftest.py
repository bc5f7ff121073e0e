import json
import logging
import os
import sys
from pathlib import Path
from typing import NamedTuple

import coasts
import pytest
from helpers import make_tiny_model
from hypothesis import HealthCheck, settings
from scripted import ScriptedServer

import agentir
from agentir.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command in this process, which spares importing torch again."""
    logger = logging.getLogger("agentir")

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["agentir", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return Result(stop.value.code or 0, *capsys.readouterr())

    yield call
    logger.handlers, logger.propagate, logger.level = [], True, logging.NOTSET


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with ScriptedServer() as running:
        yield running


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """Inputs for a whole run. The shipped demo needs a pretrained model, and these do not."""
    folder = tmp_path_factory.mktemp("coasts")
    coasts.write(folder)
    return {name: folder / f"{name}.jsonl" for name in ("logs", "corpus", "questions")}


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory, demo):
    text = " ".join(path.read_text() for path in demo.values())
    return make_tiny_model(tmp_path_factory.mktemp("model") / "tiny", text)


@pytest.fixture(scope="session")
def demo_index(tmp_path_factory, demo, tiny_model):
    """Shared between tests: copy it before changing it."""
    path = tmp_path_factory.mktemp("index") / "index"
    agentir.build_index(demo["corpus"], out=path, model=tiny_model)
    return path


@pytest.fixture(scope="session")
def job(demo, tiny_model):
    """Settings for a whole run. A random model needs a higher learning rate than a pretrained one."""
    return {**demo, "model": tiny_model, "train": {"epochs": 4, "learning_rate": 3e-3}}


@pytest.fixture(scope="session")
def quick_job(job):
    """For tests of what surrounds training: the recipe is chosen, but no encoder or fusion is fitted."""
    return job | {"train": {"tune_encoder": False, "learn_fusion": False}}


@pytest.fixture(scope="session")
def demo_run(tmp_path_factory, job):
    """Shared between tests: copy it before changing it."""
    path = tmp_path_factory.mktemp("run") / "run"
    agentir.run(out=path, **job)
    return path


@pytest.fixture(scope="session")
def public_data():
    if not (folder := os.environ.get("AGENTIR_DATA")):
        pytest.skip("AGENTIR_DATA does not name the folder of public data")
    return Path(folder)
