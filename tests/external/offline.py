"""Running a test where nothing but loopback can be reached."""

import fcntl
import inspect
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

INSIDE = "IN_LOOPBACK_NAMESPACE"
SET_INTERFACE_FLAGS, UP = 0x8914, 1


def offline(test):
    """The test runs in a pytest of its own, in a new network namespace. Put this innermost."""
    if INSIDE in os.environ:
        assert _namespace() != os.environ[INSIDE]
        with socket.socket() as handle:
            fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
        return test

    def outside(request, tmp_path, **_):
        namespace = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
        options = ["-qs", "-m", "external", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/in"]
        env = {name: value for name, value in os.environ.items() if "PYTEST" not in name}
        env.pop("FOLDLINE_TEST_POSTGRES", None)
        inner = subprocess.run(
            [*namespace, sys.executable, "-m", "pytest", *options, request.node.nodeid],
            cwd=request.config.rootpath,
            env=env | {INSIDE: _namespace()},
        )
        assert inner.returncode == 0, "It failed in its namespace; see the captured output."

    # Fixtures are set up only inside. A parametrised test calls its parameter `kind`.
    names = ["request", "tmp_path", *({"kind"} & set(inspect.signature(test).parameters))]
    outside.__signature__ = inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    )
    return outside


def _namespace():
    return str(Path("/proc/self/ns/net").readlink())
