"""A real PostgreSQL server on loopback, thrown away afterwards."""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil

PASSWORD = "correct-horse"


class Postgres:
    def __init__(self, folder, port):
        self._folder, self.port = folder, port
        self._data = folder / "data"
        self._programs = _programs()
        self._numbers = itertools.count()
        self._account = {}
        if os.geteuid() == 0:  # the server refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        self._run("initdb", "-D", self._data, "-U", "foldline", "-A", "password", "--no-sync",
                  "--pwfile=password", "--encoding=UTF8", "--locale=C")  # fmt: skip

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync=off -c shared_buffers=64MB"
        self._run("pg_ctl", "start", "-w", "-D", self._data, "-l", "log", "-o", options)

    def stop(self):
        """Without warning, as in a crash."""
        if (self._data / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "-w", "-D", self._data, "-m", "immediate")

    @contextmanager
    def frozen(self):
        """Connections stay open, and nothing answers."""
        main = psutil.Process(int((self._data / "postmaster.pid").read_text().split()[0]))
        main.send_signal(signal.SIGSTOP)
        processes = [main, *main.children()]
        try:
            for process in processes:
                process.send_signal(signal.SIGSTOP)
            yield
        finally:
            for process in reversed(processes):
                process.send_signal(signal.SIGCONT)

    def fresh_database(self):
        """The URL of a new, empty database."""
        name = f"test_{next(self._numbers)}"
        self._run("psql", self._url("postgres"), "-X", "-c", f"CREATE DATABASE {name}")
        return self._url(name)

    def emptied_database(self):
        """The URL of a database that tests use in turn, which is far quicker than new ones."""
        url = self._url("postgres")
        self._run("psql", url, "-X", "-c", "DROP SCHEMA IF EXISTS foldline CASCADE")
        return url

    def restore(self, url, dump):
        """Run the output of `pg_dump` in a database."""
        self._run("psql", url, "-X", "-q", "-v", "ON_ERROR_STOP=1", given=dump)

    def _url(self, name):
        return f"postgresql://foldline:{PASSWORD}@127.0.0.1:{self.port}/{name}?sslmode=disable"

    def _run(self, program, *arguments, given=None):
        done = subprocess.run(
            [self._programs / program, *arguments],
            cwd=self._folder,
            input=given,
            capture_output=True,
            text=True,
            **self._account,
        )
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stdout}{done.stderr}")


def _programs():
    debian = sorted(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3])
    )
    initdb = debian[-1] if debian else shutil.which("initdb")
    if not initdb:
        raise RuntimeError("No PostgreSQL server is installed. Install the package postgresql.")
    return Path(initdb).resolve().parent


@contextmanager
def running_postgres():
    with (
        tempfile.TemporaryDirectory(prefix="foldline-postgres-") as folder,
        socket.socket() as held,
    ):
        # Bound but not listening: the server can use the port, and nobody else is given it.
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        server = Postgres(Path(folder), held.getsockname()[1])
        try:
            server.start()
            yield server
        finally:
            server.stop()
