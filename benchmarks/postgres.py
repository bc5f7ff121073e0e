"""A PostgreSQL server with pgvector on loopback, for a test or a benchmark."""

import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def has_pgvector() -> bool:
    if not (shutil.which("initdb") and shutil.which("pg_config")):
        return False
    shared = subprocess.run(["pg_config", "--sharedir"], capture_output=True, text=True, check=True).stdout.strip()
    return Path(shared, "extension/vector.control").is_file()


@contextmanager
def postgres() -> Iterator[str]:
    """Gives its URL. PostgreSQL refuses to run as root."""
    user = "nobody" if os.geteuid() == 0 else None
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(*command: str) -> None:
            subprocess.run(
                [*command, "-D", f"{folder}/data"], user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL
            )

        run("initdb", "--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C")
        run("pg_ctl", "start", "-l", f"{folder}/log", "-o", f"-F -h 127.0.0.1 -p {port} -k {folder}")
        try:
            yield f"postgresql://postgres@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")
