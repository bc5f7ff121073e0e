"""Encoding, reading, labelling and gathering features on a real Ray cluster on loopback."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from helpers import free_port, read_jsonl, write_jsonl

import agentir
from agentir.formats.rows import RowSource
from agentir.index import shards
from agentir.index.index import Index
from agentir.ranker.ranker import Ranker


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, request):
    tmp_path, monkeypatch = tmp_path_factory.mktemp("ray"), pytest.MonkeyPatch()
    request.addfinalizer(monkeypatch.undo)
    # Even with usage reporting off, Ray asks the clouds' metadata services where it is, unless this file exists.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    only_loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0", "HOME": str(tmp_path)}
    no_name_server = {"RES_OPTIONS": "attempts:0"}  # it looks up this machine's own name
    for name, value in (only_loopback | no_name_server | {"RAY_AUTH_MODE": "disabled"}).items():
        monkeypatch.setenv(name, value)
    port, log = free_port(), tmp_path / "ray.log"
    options = f"--head --block --port={port} --node-ip-address=127.0.0.1 --num-cpus=2 --num-gpus=0"
    options += " --include-dashboard=false --disable-usage-stats --object-store-memory=100000000"
    with log.open("w") as output:
        command = [sys.executable, "-u", "-m", "ray.scripts.scripts", "start", *options.split()]
        head = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT)
    try:
        while "--block" not in log.read_text():
            assert head.poll() is None, log.read_text()
            time.sleep(0.1)
        yield f"127.0.0.1:{port}", head
    finally:
        for process in [*head.children(recursive=True), head] if head.poll() is None else ():
            with suppress(psutil.Error):
                process.kill()
        head.wait()


def test_ray_writes_the_same_shards_even_if_a_worker_is_killed(tmp_path, monkeypatch, cluster, demo, tiny_model):
    (address, head), killed, write = cluster, [], shards.write_shard
    monkeypatch.setattr(shards, "SHARD_DOCUMENTS", 25)
    agentir.build_index(demo["corpus"], out=tmp_path / "here", model=tiny_model)

    def kill_the_worker_once(*arguments):
        if not killed:
            killed.extend(child for child in head.children(recursive=True) if child.name().startswith("ray::_encode"))
            killed.extend(child for child in head.children(recursive=True) if child.name() == "ray::IDLE")
            for worker in killed:
                worker.kill()
        return write(*arguments)

    monkeypatch.setattr(shards, "write_shard", kill_the_worker_once)
    result = agentir.build_index(demo["corpus"], out=tmp_path / "ray", model=tiny_model, vectors={"ray": address})
    assert killed
    assert result["encoded"] == 200
    here, there = Index.open(tmp_path / "here"), Index.open(tmp_path / "ray")
    assert len(there.stored.manifest.shards) == len(here.stored.manifest.shards) == 8
    assert there.vectors(range(200)) == pytest.approx(here.vectors(range(200)), abs=1e-5)
    assert agentir.build_index(demo["corpus"], out=tmp_path / "ray")["encoded"] == 0


def test_two_workers_read_label_and_gather_what_one_process_does(tmp_path, monkeypatch, cluster, demo, demo_index):
    episodes = read_jsonl(demo["logs"])
    for name, part in {"a": episodes[:30], "b": episodes[30:60], "test": episodes[-10:]}.items():
        write_jsonl(tmp_path / f"{name}.jsonl", part)
    inputs = {"logs": [tmp_path / "a.jsonl", tmp_path / "b.jsonl"], "test_logs": tmp_path / "test.jsonl"}
    inputs |= {"index": demo_index, "questions": demo["questions"]}
    here = agentir.run(out=tmp_path / "here", **inputs)

    def noted(work, item):
        name = getattr(work, "func", work).__name__
        (tmp_path / "tasks" / f"{name} {os.getpid()}").touch()
        return work(item)

    (tmp_path / "tasks").mkdir()
    monkeypatch.setattr("agentir.util.cluster._apply", noted)
    there = agentir.run(out=tmp_path / "there", vectors={"ray": cluster[0]}, **inputs)
    jobs, workers = map(set, zip(*(path.name.split() for path in (tmp_path / "tasks").iterdir()), strict=True))
    assert jobs == {"_parsed", "_matched", "_label_batch", "_pools_of"}
    assert len(workers - {str(os.getpid())}) == len(workers) >= 2
    assert (there["data"], there["results"]) == (here["data"], here["results"])
    rows = [list(RowSource(str(tmp_path / name / "rows.jsonl"))) for name in ("there", "here")]
    assert rows[0] == rows[1]
    assert Ranker.load(tmp_path / "there/model") == Ranker.load(tmp_path / "here/model")
