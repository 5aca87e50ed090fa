"""A private Ray: started for one piece of work, on loopback only, and stopped afterwards.

Ray reads its settings from the environment, once a process. So the private Ray's driver is a child process,
and the caller's environment, signal handlers, token and any Ray of its own are never touched.
"""

import os
import pickle
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import psutil
import ray
from ray import cloudpickle
from ray._private.node import Node
from ray._private.parameter import RayParams

from classpull.config import RayConfig
from classpull.engines.ray import forks
from classpull.errors import ClusterError
from classpull.progress import Progress

WORKERS_NEED = [f"classpull.engines.ray.{name}" for name in ("engine", "train", "data")]


def on_private_ray(work: Callable[[Any], Any], config: RayConfig, progress: Progress) -> Any:
    job = pickle.dumps(cloudpickle.dumps((work, config)))  # twice, so that the child can read it and open it later
    modules = [*WORKERS_NEED, getattr(work, "func", work).__module__, *["ray.train.torch"] * (config.num_workers > 1)]
    # Ray's sockets live here, and a socket's path is limited to about 100 bytes.
    with tempfile.TemporaryDirectory(prefix="cp", dir="/tmp", ignore_cleanup_errors=True) as folder:
        log = Path(folder, "driver.log")
        with log.open("wb") as errors:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, folder, *(name for name in modules if name != "__main__")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=loopback_environment(Path(folder)) | {forks.ADDRESS: f"{folder}/forks"},
                start_new_session=True,  # Ctrl-C reaches the caller alone, which then stops the child
            )
        assert child.stdin is not None and child.stdout is not None
        try:
            child.stdin.write(job)
            child.stdin.flush()
            del job
            while (message := pickle.load(child.stdout))[0] == "progress":
                progress(*message[1])
        except EOFError, BrokenPipeError:
            raise ClusterError(f"The private Ray died. Its last words:\n{log.read_text()[-2000:]}") from None
        finally:
            with suppress(BrokenPipeError):
                child.stdin.close()
            child.stdout.close()
            child.wait()
    if message[0] == "error":
        raise message[1]
    return message[1]


def loopback_environment(home: Path) -> dict[str, str]:
    """Variables under which Ray needs a new token, listens on loopback and contacts nothing. `home` is scratch."""
    # Without this file in HOME, a head asks the cloud metadata addresses where it runs.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    for credentials in (".aws", ".config"):
        (home / credentials).symlink_to(Path.home() / credentials)
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_AUTH", "RAY_ADDRESS", "RAY_JOB"))}
    return inherited | {
        "HOME": str(home),
        "TMPDIR": str(home),
        "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only, on Linux too
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # one record is posted even with statistics off
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1",  # these three save seconds of every fit
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
        "RAY_kill_idle_workers_interval_ms": "0",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "no_proxy": ",".join(filter(None, ["127.0.0.1,localhost", os.environ.get("no_proxy")])),
    }


def _serve(folder: str, *modules: str) -> None:
    """The child: do the work that arrives on stdin, answer on stdout, and stop when stdin closes."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    lock = threading.Lock()

    def answer(kind: str, value: Any) -> None:
        with lock:
            answers.write(cloudpickle.dumps((kind, value)))
            answers.flush()

    try:
        try:
            address = _start_ray(folder, modules, answers)
            job = pickle.load(sys.stdin.buffer)
        finally:
            threading.Thread(target=_stop_with_caller, args=[folder]).start()
        work, config = pickle.loads(job)
        del job
        ray.init(address(), log_to_driver=False, _temp_dir=folder)

        from classpull.engines.ray.engine import RayEngine

        answer("result", work(RayEngine(config, lambda *step: answer("progress", step), private=True)))
    except Exception as error:
        error.add_note(f"On the private Ray:\n{traceback.format_exc()}")
        answer("error", error)
    threading.Event().wait()


def _start_ray(folder: str, modules: Sequence[str], answers: BinaryIO) -> Callable[[], str]:
    """One fork starts Ray while this process imports, and another then makes its workers. Returns what waits for it."""
    listener, (ours, its) = forks.listen(os.environ[forks.ADDRESS]), socket.socketpair()
    if not os.fork():
        answers.close()
        _hold_head(folder, its)
    its.close()
    os.environ["OMP_NUM_THREADS"] = "1"  # for libraries that load now. Ray and the tasks set a worker's own.
    for name in modules:
        import_module(name)
    if not os.fork():
        answers.close()
        forks.serve(listener)

    def address() -> str:
        if not (found := ours.recv(100).decode()):
            raise ClusterError(f"The private Ray did not start:\n{Path(folder, 'driver.log').read_text()[-2000:]}")
        return found

    return address


class _Head(Node):
    def start_api_server(self, **_: Any) -> None:
        """With the dashboard off, all that this process does is to report usage."""


def _hold_head(folder: str, parent: socket.socket) -> NoReturn:
    try:
        unwanted: Any = {"include_dashboard": False, "include_log_monitor": False, "no_monitor": True}
        head = _Head(RayParams(temp_dir=folder, setup_worker_path=forks.__file__, **unwanted), head=True)
        parent.sendall(head.address.encode())
        parent.recv(1)  # until the parent ends
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _stop_with_caller(folder: str) -> None:
    """Stdin closes when the caller has its answer, and also when it is killed. Nothing here needs saving."""
    while os.read(0, 1 << 16):
        pass
    while alive := [p for p in psutil.Process().children(recursive=True) if _kill(p)]:
        psutil.wait_procs(alive, timeout=0.05)
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, 9)


def _kill(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        process.kill()
        return process.status() != psutil.STATUS_ZOMBIE
    return False


if __name__ == "__main__":
    _serve(*sys.argv[1:])
