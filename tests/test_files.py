"""The file tools and the sandbox, on folders and a loopback server that each test sets up."""

import shutil
import time

import pytest
from helpers import needs_sandbox, snapshot, write_jsonl
from hypothesis import given
from hypothesis import strategies as st

import agentir
from agentir import AgentIRError, SearchRequest
from agentir.agent.file_tools import grep_tool, read_tool
from agentir.agent.files.folder import Folder
from agentir.agent.files.observe import observe
from agentir.agent.files.sandbox import Shell
from agentir.errors import ToolError
from agentir.records import Document
from agentir.settings import ShellSettings

DAM = "The Orla Dam was built in 1931 across the lower river."


@pytest.fixture
def folder(tmp_path):
    (root := tmp_path / "corpus/sub").mkdir(parents=True)
    (root / "Orla dam-2.txt").write_text(f"Orla Dam\n\n{DAM}\nIt is high.\n")
    (root.parent / "wool.md").write_bytes(b"\xef\xbb\xbfWool town\r\n-v is a flag\r\n")
    (tmp_path / "answers.txt").write_text("Orla secret")
    (root.parent / "link.txt").symlink_to(tmp_path / "answers.txt")
    (root.parent / "up").symlink_to(tmp_path)
    return Folder(root.parent)


@pytest.fixture(params=["ripgrep", "re2"])
def grep(request, monkeypatch, folder):
    if request.param == "re2":
        monkeypatch.setenv("PATH", "")
    elif not shutil.which("rg"):
        pytest.skip("ripgrep is not installed")

    def call(pattern, config=None, **arguments):
        return grep_tool(folder, config or ShellSettings())({"pattern": pattern, **arguments}, SearchRequest("")).text

    return call


@pytest.fixture
def bash(tmp_path, folder):
    (scratch := tmp_path / "scratch").mkdir()
    return lambda command, **limits: Shell(ShellSettings(**limits)).run(command, folder.root, scratch)


@given(
    st.lists(
        st.tuples(st.text(min_size=1), st.sampled_from(["", "A", "a", "../x", "CON", "-rf", "é" * 300]) | st.text())
    )
)
def test_names_are_safe_and_unique_and_map_back(tmp_path_factory, pairs):
    root = tmp_path_factory.mktemp("names")
    documents = [Document(key, f"text {number}", title) for number, (key, title) in enumerate(dict(pairs).items())]
    (written := Folder(root)).add(documents)
    written.save_names()
    folder = Folder(root)
    assert len({name.casefold() for name in folder.ids}) == len(documents) == len(list(root.glob("*.txt")))
    assert all(folder.text(document.id).endswith(f"{document.text}\n") for document in documents)
    assert not any(name[0] in ".-" or name.lower() == "con.txt" or len(name.encode()) > 255 for name in folder.ids)


def test_export_joins_passages_and_keeps_out_of_a_used_folder(tmp_path, cli, tiny_model):
    text = " ".join(f"w{number}" for number in range(50))
    corpus = write_jsonl(tmp_path / "c.jsonl", [{"id": "7", "text": text, "url": "https://example.org/a/page"}])
    agentir.build_index(corpus, out=tmp_path / "index", model=tiny_model, passages={"words": 20})
    assert cli("export-files", tmp_path / "index", "--out", tmp_path / "files", "--json").json["documents"] == 1
    assert (tmp_path / "files/example_org/page.txt").read_text() == f"{text}\n"
    assert Folder(tmp_path / "files").ids == {"example_org/page.txt": "7"}
    assert "not empty" in cli("export-files", corpus, "--out", tmp_path / "files").err


def test_grep_finds_lines_and_follows_no_link(grep):
    assert grep("orla") == f"sub/Orla dam-2.txt:1:Orla Dam\nsub/Orla dam-2.txt:3:{DAM}"
    assert grep("orla", ignore_case=False) == "[No matches.]"
    assert grep("-v is") == grep("flag", path="wool.md") == "wool.md:2:-v is a flag"
    with pytest.raises(ToolError, match="not valid"):
        grep("(orla")


def test_grep_shows_the_match_in_a_long_line_and_stops_at_its_limit(grep, folder):
    (folder.root / "long.txt").write_text("x" * 100_000 + " needle " + "y" * 100_000 + "\n" + "many\n" * 5000)
    assert " needle " in grep("needle")
    assert len(grep("needle")) < 500
    *lines, notice = grep("many", ShellSettings(output_lines=7)).splitlines()
    assert (len(lines), notice) == (7, "[Stopped at the limit on output. Narrow the search.]")


def test_pattern_that_would_hang_a_backtracking_engine_ends(grep, folder):
    (folder.root / "a.txt").write_text("a" * 50_000 + "!\n")
    assert grep("^(a+)+$") == grep("(a|aa)*b$") == "[No matches.]"


@pytest.mark.parametrize(
    "path", ["../answers.txt", "link.txt", "up/answers.txt", "sub/../../answers.txt", "ABSOLUTE", "a\0"]
)
def test_read_and_grep_cannot_leave_the_corpus(tmp_path, folder, path):
    path = path.replace("ABSOLUTE", str(tmp_path / "answers.txt"))
    for tool in (read_tool, grep_tool):
        with pytest.raises(ToolError, match="has no"):
            tool(folder, ShellSettings())({"path": path, "pattern": "secret"}, SearchRequest(""))


def test_read_gives_a_range_and_records_the_span(folder):
    read = read_tool(folder, ShellSettings())
    result = read({"path": "/corpus/sub/Orla dam-2.txt", "offset": "3", "limit": 1}, SearchRequest("", "Why."))
    assert result.text == f"3\t{DAM}\n[There is more: read on from offset 4.]"
    assert [(hit.id, hit.text) for hit in result.steps[0].opened] == [("sub/Orla dam-2.txt", DAM)]
    assert read({"path": "wool.md", "offset": 9}, SearchRequest("")).steps[0].opened == ()
    with pytest.raises(ToolError, match="whole number"):
        read({"path": "wool.md", "limit": -1}, SearchRequest(""))


@pytest.mark.parametrize(
    ("command", "output", "query", "surfaced"),
    [
        (r"rg -n -C 2 'Orla\s+(dam|weir)' | grep -v x", f"./sub/Orla dam-2.txt-3-{DAM}", "Orla dam weir", [("O", DAM)]),
        ("grep -rl -e built . | xargs rg 1931 -c", "sub/Orla dam-2.txt:1", "built 1931", [("O", "")]),
        ("ls -l", "-rw-r--r-- 1 me me 9 Jan 1 10:00 wool.md", "", [("w", "")]),
        ("sed -n 3p 'sub/Orla dam-2.txt'", DAM, "", [("O", DAM)]),
        ("cat */*.txt | tail", DAM, "", [(None, DAM)]),
        ("rg missing wool.md", "[Exit code 1.]", "missing", []),
    ],
)
def test_a_command_gives_its_query_and_what_it_surfaced(folder, command, output, query, surfaced):
    step, ids = observe(folder, "bash", {"command": command}, output, ""), {"O": "sub/Orla dam-2.txt", "w": "wool.md"}
    assert (step.query, step.arguments) == (query, command)
    assert [(hit.id, hit.text) for hit in (*step.hits, *step.opened)] == [
        (ids.get(key), text) for key, text in surfaced
    ]


@needs_sandbox
def test_shell_sees_the_corpus_and_its_scratch_and_nothing_else(tmp_path, monkeypatch, bash, folder):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hidden")
    before = snapshot(folder.root / "sub")
    assert bash("grep -rh 1931 . | awk '{print $2}' > /tmp/note") == "[No output.]"
    assert bash("cat /tmp/note") == "Orla"
    assert "secret" not in bash(f"cat link.txt up/answers.txt ../answers.txt {tmp_path}/answers.txt")
    assert "sk-hidden" not in bash("env; cat /proc/*/environ")
    assert bash("rm -r sub; touch new /new /dev/shm/new").count("Read-only") >= 4
    assert snapshot(folder.root / "sub") == before


@needs_sandbox
def test_shell_has_no_network(bash, server):
    knock = f"exec 3<>/dev/tcp/127.0.0.1/{server.server_port} && echo connected"
    assert "refused" in bash(knock)


@needs_sandbox
@pytest.mark.parametrize(
    ("command", "limits", "said"),
    [
        ("echo early; sleep 60 & sleep 60", {"seconds": 1}, "early\n[Stopped at the limit of 1 seconds.]"),
        ("yes", {"output_bytes": 1000}, "[Stopped at the limit on output.]"),
        ("seq 100", {"output_lines": 2}, "[Earlier output was cut.]\n99\n100"),
        ("for i in $(seq 14); do sleep 20 & done; wait", {"processes": 10}, "limit of 10 processes"),
        ("head -c 300M /dev/zero | tail -n 1 | wc -c", {"memory_mb": 100}, "memory"),
        ("for i in 1 2 3; do head -c 900K /dev/zero > /tmp/$i; done; sleep 20", {"scratch_mb": 1}, "scratch folder"),
    ],
)
def test_shell_limits(bash, command, limits, said):
    output = bash(command, **limits)
    assert said in output
    assert len(output) < 1200


@needs_sandbox
def test_background_process_ends_with_its_command(tmp_path, bash):
    bash("(setsid sh -c 'sleep 0.5; touch /tmp/late' >/dev/null 2>&1 &)")
    time.sleep(1)
    assert not (tmp_path / "scratch/late").exists()


def test_with_no_sandbox_the_shell_refuses_unless_told(tmp_path, monkeypatch, bash, server):
    (programs := tmp_path / "bin").mkdir()
    (programs / "bash").symlink_to(shutil.which("bash"))
    (programs / "bwrap").write_text("#!/bin/sh\necho no namespaces; exit 1")
    (programs / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(programs))
    with pytest.raises(AgentIRError, match=r"no namespaces.*--tools grep"):
        bash("true")
    assert bash(f"exec 3<>/dev/tcp/127.0.0.1/{server.server_port} && echo connected", unsandboxed=True) == "connected"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_grep_and_read_like_plain_ones(grep, folder, encoding):
    (folder.root / "saved.txt").write_bytes("Café one\r\nCafé two\r\n".encode(encoding))
    assert grep("^café (one|two)$") == "saved.txt:1:Café one\nsaved.txt:2:Café two"
    assert (
        read_tool(folder, ShellSettings())({"path": "saved.txt"}, SearchRequest("")).text == "1\tCafé one\n2\tCafé two"
    )
