"""A real Ray cluster of several nodes. Its workers are forks, as on a private Ray, so they start quickly."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import psutil
from ray import cluster_utils

from classpull.engines.ray import forks
from classpull.engines.ray.private import WORKERS_NEED

MODULES = ", ".join([*WORKERS_NEED, "ray.train.torch", "classpull.evaluation.protocol", "classpull.engines.ray.tune"])
SERVE = f"""
from {forks.__name__} import *
server = listen(sys.argv[1])
print(flush=True)
os.dup2(2, 1)
import {MODULES}
serve(server)
"""


class Cluster(cluster_utils.Cluster):
    def __init__(self, servers):
        super().__init__()
        self.servers, self.server_of = servers, {}

    def add_node(self, server=0, **node):
        with patch.dict(os.environ, {forks.ADDRESS: self.servers[server].args[-1]}):
            added = super().add_node(setup_worker_path=forks.__file__, **node)
        self.server_of[added] = server
        return added

    def workers(self, node):
        """With those of any other node that has the same server."""
        return self.servers[self.server_of[node]].children()


@contextmanager
def ray_cluster():
    """A head that takes no work, and two one-core nodes with a server each."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, ExitStack() as stack:
        servers = [psutil.Popen([sys.executable, "-c", SERVE, f"{folder}/{i}"], stdout=subprocess.PIPE) for i in (0, 1)]
        for server in servers:
            stack.enter_context(server).stdout.readline()
            stack.callback(server.kill)
        stack.callback((cluster := Cluster(servers)).shutdown)
        quick_to_notice = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}
        cluster.add_node(num_cpus=0, include_dashboard=False, _system_config=quick_to_notice)
        for server in (0, 1):
            cluster.add_node(server, num_cpus=1)
        yield cluster
