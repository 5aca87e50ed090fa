"""Hosts on one machine. Each has its own network, name, processes and scratch folder, and no route out."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from classpull.engines.ray.private import loopback_environment
from helpers import ROOT

HEAD = "10.77.0.1"
S3 = f"s3://key:secret@runs/{{}}?endpoint_override={HEAD}:8333&scheme=http&region=us-east-1"


def wait_for(found, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := found()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return result


class Host:
    def __init__(self, number, folder, env):
        self.name, self.address, self.env = f"host{number}", f"10.77.0.{number}", env
        own = f"mount -t tmpfs none {folder}/own; mount -t tmpfs none /dev/shm; mount --bind {folder}/hosts /etc/hosts"
        script = f"{own}; hostname {self.name}; ip link set lo up; echo; sleep infinity & wait"
        apart = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
        self.holder = psutil.Popen([*apart, "bash", "-ec", script], stdout=subprocess.PIPE)
        assert self.holder.stdout.readline(), "test hosts need root"
        self.pid = self.holder.children()[0].pid
        self.started = []

    def start(self, *words, **options):
        enter = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--pid", "--mount", f"--wd={ROOT}"]
        self.started.append(subprocess.Popen([*enter, *map(str, words)], env=self.env, text=True, **options))
        return self.started[-1]

    def run(self, *words):
        return finished(self.start(*words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT))

    def python(self, code):
        return self.run(sys.executable, "-c", code)

    def start_ray(self, *words):
        process = self.start(
            "ray", "start", "--block", "--object-store-memory=300000000", *words, stdout=subprocess.PIPE
        )
        assert any("Ray runtime started" in line for line in process.stdout)

    def processes(self):
        return [
            process
            for started in self.started
            if started.poll() is None
            for process in psutil.Process(started.pid).children(True)
        ]

    def close(self):
        self.holder.kill()
        for process in (self.holder, *self.started):
            process.communicate()


def finished(process):
    printed = process.communicate(timeout=400)[0]
    assert process.returncode == 0, printed
    return printed


@contextmanager
def hosts(count):
    """They are on a bridge that the first holds. Ray's files go to a folder that is another on each."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, ExitStack() as stack:
        for name in ("own", "home"):
            Path(folder, name).mkdir()
        names = "".join(f"10.77.0.{number} host{number}\n" for number in range(1, count + 1))
        Path(folder, "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        env = loopback_environment(Path(folder, "home")) | dict.fromkeys(["TMPDIR", "RAY_TMPDIR"], f"{folder}/own")
        env = {
            k: v for k, v in env.items() if not k.endswith(("IFNAME", "OSX_CLUSTER", "PYTHONPATH", "_proxy", "_PROXY"))
        }
        env |= {"AWS_EC2_METADATA_DISABLED": "true", "PYTHONUNBUFFERED": "1"}
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
        found = []
        for number in range(1, count + 1):
            found.append(Host(number, folder, env))
            stack.callback(found[-1].close)
        found[0].run("bash", "-ec", f"ip link add hub type bridge; ip addr add {HEAD}/24 dev hub; ip link set hub up")
        for host in found[1:]:
            link = f"ip link add {host.name} master hub up type veth peer name eth0 netns {host.pid}"
            subprocess.run(["nsenter", f"--target={found[0].pid}", "--net", *link.split()], check=True)
            host.run("bash", "-ec", f"ip addr add {host.address}/24 dev eth0; ip link set eth0 up")
        yield found


def serve_s3(host, folder):
    """A real S3 server with a bucket, in which the key may use but not create buckets."""
    actions = [f"{action}:runs" for action in ("Read", "Write", "List")]
    identity = {"name": "test", "credentials": [{"accessKey": "key", "secretKey": "secret"}], "actions": actions}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    options = f"-ip={HEAD} -dir={folder} -master.volumeSizeLimitMB=64 -master.telemetry=false -volume.max=30"
    host.start("weed", "server", *options.split(), "-s3", f"-s3.config={folder}/s3.json", stderr=subprocess.DEVNULL)
    wait_for(lambda: host.start("bash", "-c", f"echo > /dev/tcp/{HEAD}/8333", stderr=subprocess.DEVNULL).wait() == 0)
    host.run("bash", "-c", f"echo s3.bucket.create -name runs | weed shell -master={HEAD}:9333")
