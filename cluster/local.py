"""A several-node Ray on this machine, on loopback only and behind your Ray token.

    python cluster/local.py start [--nodes 2] [--cpus 1] [--gpus 0] [--store-gb N]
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
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from classpull.engines.ray.private import loopback_environment

STATE = Path.home() / ".ray" / "classpull-cluster"


def running() -> psutil.Process | None:
    """The process that holds the cluster, unless it has gone and its number has been reused."""
    try:
        process = psutil.Process(int((STATE / "pid").read_text()))
        return process if "serve" in process.cmdline() else None
    except FileNotFoundError, psutil.Error:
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
    memory = options.store_gb * 10**9 or psutil.virtual_memory().available // (3 * (options.nodes + 1))
    try:
        # Jobs go through the head's agent. Its usual port is any other Ray's too, and without one it stays silent.
        ports = {"gcs_server_port": options.port, "dashboard_port": options.dashboard_port}
        head = cluster.add_node(num_cpus=0, object_store_memory=memory, dashboard_agent_listen_port=0, **ports)
        for _ in range(options.nodes):
            cluster.add_node(num_cpus=options.cpus, num_gpus=options.gpus, object_store_memory=memory)
        wait_for_agent(head)
        print("ready", flush=True)
        os.dup2(2, 1)
        signal.pause()
    finally:
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        if options.scratch:
            shutil.rmtree(options.scratch, ignore_errors=True)


def wait_for_agent(head: Any) -> None:
    key = f"DASHBOARD_AGENT_ADDR_NODE_ID_PREFIX:{head.node_id}".encode()
    for _ in range(1200):
        if head.get_gcs_client().internal_kv_get(key, b"dashboard"):
            return
        time.sleep(0.1)
    raise TimeoutError("The head's job agent did not start.")


def stop(_: argparse.Namespace) -> None:
    if not (server := running()):
        sys.exit("The cluster is not running.")
    server.terminate()
    psutil.wait_procs([server], timeout=30)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["start", "stop", "serve"], metavar="start|stop")
    for name, default in {
        "nodes": 2,
        "cpus": 1,
        "gpus": 0,
        "store-gb": 0,
        "port": 6379,
        "dashboard-port": 8265,
    }.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--scratch", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    {"start": start, "stop": stop, "serve": serve}[arguments.action](arguments)
