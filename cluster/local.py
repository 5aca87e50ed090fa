"""A several-node Ray on this machine, on loopback only and behind your Ray token.

    python cluster/local.py start [--nodes 2] [--cpus 1] [--gpus 0]
    python cluster/local.py stop

The head takes no work, as on a real cluster. `stop` ends this cluster alone, never another Ray.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from classpull.engines.ray.private import loopback_environment

STATE = Path.home() / ".ray" / "classpull-cluster"


def running() -> psutil.Process | None:
    """The process that holds the cluster, unless it has gone and its number has been reused."""
    try:
        process = psutil.Process(int((STATE / "pid").read_text()))
        return process if "serve" in process.cmdline() else None
    except (FileNotFoundError, psutil.Error):
        return None


def start(options: argparse.Namespace) -> None:
    if running():
        sys.exit("The cluster is already running.")
    STATE.mkdir(parents=True, exist_ok=True)
    generate = [Path(sys.executable).with_name("ray"), "get-auth-token", "--generate"]
    token = subprocess.run(generate, check=True, capture_output=True, text=True).stdout.split()[-1]
    home = Path(tempfile.mkdtemp(prefix="cp", dir="/tmp"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # so that a job's `python` is this one
    with (STATE / "log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, __file__, "serve", "--scratch", home, *sys.argv[2:]],
            env=loopback_environment(home) | {"RAY_AUTH_TOKEN": token, "RAY_TMPDIR": str(home), "PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
    (STATE / "pid").write_text(str(server.pid))
    if b"ready\n" not in server.stdout:
        sys.exit(f"The cluster did not start. See {STATE / 'log'}.")
    print(f"{options.nodes} worker nodes are up.")
    print(f"  classpull fit ... --ray 127.0.0.1:{options.port}")
    print(f"  ray job submit --address http://127.0.0.1:{options.dashboard_port} ...")


def serve(options: argparse.Namespace) -> None:
    from ray.cluster_utils import Cluster

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    cluster = Cluster(shutdown_at_exit=False)
    memory = psutil.virtual_memory().available // (3 * (options.nodes + 1))
    try:
        ports = {"gcs_server_port": options.port, "dashboard_port": options.dashboard_port}
        cluster.add_node(num_cpus=0, object_store_memory=memory, **ports)
        for _ in range(options.nodes):
            cluster.add_node(num_cpus=options.cpus, num_gpus=options.gpus, object_store_memory=memory)
        print("ready", flush=True)
        os.dup2(2, 1)
        signal.pause()
    finally:
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        if options.scratch:
            shutil.rmtree(options.scratch, ignore_errors=True)


def stop(_: argparse.Namespace) -> None:
    if not (server := running()):
        sys.exit("The cluster is not running.")
    server.terminate()
    psutil.wait_procs([server], timeout=30)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["start", "stop", "serve"], metavar="start|stop")
    for name, default in {"nodes": 2, "cpus": 1, "gpus": 0, "port": 6379, "dashboard-port": 8265}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--scratch", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    {"start": start, "stop": stop, "serve": serve}[arguments.action](arguments)
