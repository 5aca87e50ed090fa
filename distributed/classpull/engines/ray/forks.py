"""Ray workers as forks of one process that has done their imports, which take seconds for each worker otherwise.

A raylet runs this file in place of Ray's own launcher, so at the top it imports only what is quick.
"""

import gc
import json
import os
import runpy
import signal
import socket
import sys
from typing import NoReturn

ADDRESS = "CLASSPULL_FORKS"
"""The variable that tells a raylet's launchers where the server listens."""


def listen(path: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen(1024)
    return listener


def serve(listener: socket.socket) -> NoReturn:
    """Become the server. This process must not have joined Ray, or used CUDA."""
    gc.freeze()  # or collections would copy the pages that all workers share
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        with listener.accept()[0] as launcher:
            if not os.fork():
                try:
                    listener.close()
                    _become_worker(*json.loads(launcher.makefile().readline()))
                finally:
                    os._exit(1)


def _become_worker(arguments: list[str], environment: dict[str, str]) -> None:
    from ray._private.utils import update_envs
    from ray._private.workers.setup_worker import parser

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setpgid(0, 0)  # a raylet ends a worker's whole group
    given, rest = parser.parse_known_args(arguments)
    os.environ.clear()
    os.environ.update(environment)
    update_envs(json.loads(given.serialized_runtime_env_context or "{}").get("env_vars", {}))
    sys.argv = [word for word in rest if word not in ("-s", "-S")]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(os.environ[ADDRESS])
        server.sendall(json.dumps([sys.argv[1:], dict(os.environ)]).encode() + b"\n")
        server.recv(1)  # until the worker ends
