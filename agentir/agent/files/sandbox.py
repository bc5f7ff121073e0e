"""Runs a model's shell commands in bubblewrap, where they see the corpus, system programs and a scratch folder."""

import os
import platform
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from agentir.agent.files.process import run_limited
from agentir.errors import AgentIRError, ToolError
from agentir.settings import ShellSettings
from agentir.util.progress import log

CORPUS = "/corpus"

# Not all of /usr or /etc, which can hold a user's own files.
_SYSTEM = (
    *(f"{root}/{name}" for root in ("", "/usr") for name in ("bin", "sbin", "lib", "lib32", "lib64", "libexec")),
    *(f"/usr/share/{name}" for name in ("awk", "misc", "perl", "perl5")),
    "/etc/alternatives",
    "/etc/ld.so.cache",
)
_TOOLS = "/opt/bin"
_LONGEST_COMMAND = 30_000
_FLOOD = 1000  # a command that prints this many times what is kept is stopped


class Shell:
    def __init__(self, config: ShellSettings) -> None:
        """Refuses if no sandbox can start, unless `config.unsandboxed` allows going without."""
        self._config = config
        self._bwrap = shutil.which("bwrap")
        problem = self._try() if self._bwrap else "bubblewrap is not installed"
        if not problem:
            return
        if not (config.unsandboxed and shutil.which("bash")):
            raise AgentIRError(
                f"The shell needs a sandbox, and none can start ({problem}). Use --tools grep, which needs none, or "
                "install bubblewrap. --unsandboxed lets the model run any command as you, with bash."
            )
        log.warning("There is no sandbox (%s). The model's commands can reach all that you can.", problem)
        self._bwrap = None

    def run(self, command: str, corpus: Path, scratch: Path) -> str:
        """The end of what the command printed, and how it ended if that was not well."""
        if "\0" in command or len(command) > _LONGEST_COMMAND:
            raise ToolError(f"A command may have up to {_LONGEST_COMMAND:,} characters, and no NUL.")
        config = self._config
        tail = bytearray()
        total = 0

        def take(data: bytes) -> bool:
            nonlocal total
            total += len(data)
            tail.extend(data)
            del tail[: -config.output_bytes]
            return total < _FLOOD * config.output_bytes

        path = f"{_TOOLS}:/usr/bin:/bin" if self._bwrap else os.environ.get("PATH", os.defpath)
        home = "/tmp" if self._bwrap else str(scratch)
        # The command is an argument, so it is not pasted into the line that sets the limits.
        shell = ["bash", "-c", f'{self._limits()}; exec bash --noprofile --norc -c "$0"', command]
        code, stopped_by = run_limited(
            [*self._sandbox(corpus, scratch), *shell],
            take,
            config.seconds,
            lambda pid: self._over_limit(pid, scratch),
            cwd=corpus,
            env={"PATH": path, "HOME": home, "TMPDIR": home, "LANG": "C.UTF-8"},
        )
        lines = tail.decode(errors="replace").splitlines()
        kept = lines[total > len(tail) and len(lines) > 1 :][-config.output_lines :]
        before = ["[Earlier output was cut.]"] if total > len(tail) or len(kept) < len(lines) else []
        after = [f"[Exit code {code}.]"] if code else []
        if stopped_by:
            after = [f"[Stopped at {stopped_by}.]"]
        return "\n".join([*before, *kept, *after]) or "[No output.]"

    def _try(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            try:
                said = self.run("echo ready", Path(folder), Path(folder))
            except OSError as error:
                return str(error)
        return "" if said == "ready" else said.partition("\n")[0]

    def _sandbox(self, corpus: Path, scratch: Path) -> list[str]:
        if not self._bwrap:
            return []
        arguments = [self._bwrap, "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
        for path in _SYSTEM:
            arguments += ["--ro-bind-try", path, path]
        ripgrep = shutil.which("rg")
        if ripgrep:
            arguments += ["--ro-bind", str(Path(ripgrep).resolve()), f"{_TOOLS}/rg"]
        arguments += ["--ro-bind", str(corpus), CORPUS, "--bind", str(scratch), "/tmp", "--chdir", CORPUS]
        return [*arguments, "--proc", "/proc", "--dev", "/dev", "--remount-ro", "/dev", "--remount-ro", "/", "--"]

    def _limits(self) -> str:
        limits = {"c": 0, "v": self._config.memory_mb * 1024, "f": self._config.scratch_mb * 1024}
        # Before Linux 5.14, and outside a sandbox, this would count the user's other processes too.
        if self._bwrap and [int(part) for part in re.findall(r"\d+", platform.release())[:2]] >= [5, 14]:
            limits["u"] = 2 * self._config.processes  # threads count here
        return "; ".join(f"ulimit -{flag} {value} 2>/dev/null" for flag, value in limits.items())

    def _over_limit(self, pid: int, scratch: Path) -> str:
        """`ulimit` holds for one process or file at a time, and root is exempt from its count of processes."""
        config = self._config
        memory = 0
        stored = 0
        with suppress(psutil.Error):
            processes = psutil.Process(pid).children(recursive=True)
            if len(processes) > config.processes:
                return f"the limit of {config.processes} processes"
            for process in processes:
                with suppress(psutil.Error):
                    memory += process.memory_info().rss
        for parent, _, names in os.walk(scratch):
            with suppress(OSError):
                stored += sum(max(Path(parent, name).lstat().st_size, 4096) for name in names)
        if stored > config.scratch_mb << 20:
            return f"the limit of {config.scratch_mb} MB in the scratch folder"
        return f"the limit of {config.memory_mb} MB of memory" if memory > config.memory_mb << 20 else ""
