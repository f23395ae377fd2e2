"""A real `foldline serve`, or the plain relay, in a process of its own on loopback."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

START_SECONDS = 60


class Process:
    """Use with `async with`. It can be stopped and started again on the same port."""

    def __init__(self, command, log=None):
        # Bound but not listening: the child can use the port, and nobody else is given it.
        self._held = socket.socket()
        self._held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._held.bind(("127.0.0.1", 0))
        self.port = self._held.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._command = [str(word).replace("{port}", str(self.port)) for word in command]
        self._log = log or os.devnull

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *_):
        await self.stop()
        self._held.close()

    async def start(self):
        began = time.perf_counter()
        with Path(self._log).open("ab") as log:
            self.child = subprocess.Popen(self._command, stdout=subprocess.DEVNULL, stderr=log)
        while self.child.poll() is None and time.perf_counter() - began < START_SECONDS:
            try:
                socket.create_connection(("127.0.0.1", self.port)).close()
            except OSError:
                await asyncio.sleep(0.005)
            else:
                self.start_seconds = time.perf_counter() - began
                return
        await self.stop(kill=True)
        raise RuntimeError(f"This did not start: {' '.join(self._command)}")

    async def stop(self, kill=False):
        self.child.kill() if kill else self.child.terminate()
        await asyncio.to_thread(self.child.wait)

    @property
    def cpu_seconds(self):
        return sum(psutil.Process(self.child.pid).cpu_times()[:2])

    @property
    def rss_mb(self):
        return psutil.Process(self.child.pid).memory_info().rss / 1e6


def foldline(origin, db, *flags, log=None):
    program = Path(sys.executable).with_name("foldline")
    serve = ["serve", "--port", "{port}", "--upstream", f"{origin}/v1", "--db", db]
    return Process([program, *serve, *flags], log)


def relay(origin):
    return Process([sys.executable, Path(__file__).with_name("relay.py"), "{port}", origin])
