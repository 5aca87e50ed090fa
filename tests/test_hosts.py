"""Jobs on three hosts that share only an S3 server, and on a cluster that Ray's autoscaler grows."""

import json
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest
import yaml

from classpull import load
from helpers import blobs
from hosts import HEAD, S3, finished, hosts, serve_s3, wait_for

pytestmark = pytest.mark.faults

SMALL = "hidden_sizes: [32]\nlatent_size: 8\nregressors_per_task: 4\nregressor_steps: 100\n"
COPY = "from pyarrow import fs; fs.copy_files({!r}, {!r})"


class Cluster:
    def __init__(self, head, workers, folder):
        self.head, self.workers, self.folder = head, workers, folder

    def submit(self, script, *words, settings=None):
        if settings:
            (self.folder / "a.yaml").write_text(settings)
        submit = "ray job submit --address http://127.0.0.1:8265 --working-dir . --runtime-env cluster/runtime-env.yaml"
        words += ("--config", self.folder / "a.yaml") if settings else ()
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return self.head.start(*submit.split(), "--", "python", f"jobs/{script}.py", *words, **pipes)

    def fit(self, out):
        settings = SMALL + "epochs: 20\nray: {num_workers: 2}"
        return self.submit("fit", S3.format("a.parquet"), "--label", "kind", "--out", S3.format(out), settings=settings)

    def fetched(self, name):
        (self.folder / name).mkdir()
        self.head.python(COPY.format(S3.format(name), str(self.folder / name)))
        return self.folder / name


def frame(sizes, seed=0):
    X, y = blobs(sizes, seed=seed, gap=2.5)
    return pd.DataFrame(X).add_prefix("x"), y


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    for name, (X, y) in {"a.parquet": frame([2500] * 2), "few.parquet": frame([40] * 2)}.items():
        X.assign(kind=y).to_parquet(folder / name, row_group_size=1000)
    with hosts(3) as (head, *workers):
        serve_s3(head, tmp_path_factory.mktemp("s3"))
        head.python(";".join(COPY.format(str(folder / name), S3.format(name)) for name in ("a.parquet", "few.parquet")))
        head.start_ray("--head", "--num-cpus=0", f"--node-ip-address={HEAD}")
        for host in workers:
            host.start_ray(f"--address={HEAD}:6379", "--num-cpus=1", f"--node-ip-address={host.address}")
        yield Cluster(head, workers, folder)


@pytest.fixture(scope="module")
def undisturbed(cluster):
    finished(cluster.fit("whole"))
    return cluster.fetched("whole")


def score(folder):
    X, y = frame([500] * 2, seed=1)
    return (load(folder).class_probabilities(X).argmax(1) == y).mean()


def test_a_fit_with_two_workers_and_a_bulk_transform(cluster, undisturbed):
    summary = json.loads((undisturbed / "summary.json").read_text())
    assert score(undisturbed) > 0.93 and summary["pairs_streamed"] == 2 * 2500 * 2499
    finished(cluster.submit("transform", S3.format("whole"), S3.format("a.parquet"), "--out", S3.format("mapped")))
    X, _ = frame([2500] * 2)
    expected = load(undisturbed).set_output(transform="pandas").transform(X)
    pd.testing.assert_frame_equal(pd.read_parquet(cluster.fetched("mapped")).drop(columns="kind"), expected, atol=1e-4)


def test_a_search(cluster):
    words = S3.format("few.parquet"), "--label", "kind", "--trials", "3", "--out", S3.format("found")
    finished(cluster.submit("tune", *words, settings=SMALL + "epochs: 100"))
    found = cluster.fetched("found")
    assert pd.read_csv(found / "trials.csv").score.count() == 3 and score(found) > 0.9


def training_worker(host, other_than=None):
    """One that has met the other worker."""
    for process in host.processes():
        with suppress(psutil.Error, OSError):
            if process != other_than and " ".join(process.cmdline()).startswith("ray::RayTrainWorker"):
                names = Path(f"/proc/{process.pid}/task").glob("*/comm")
                return process if any("gloo" in name.read_text() for name in names) else None
    return None


def test_a_killed_worker_and_a_host_that_is_cut_off_change_nothing(cluster, undisturbed):
    job, (first, second) = cluster.fit("disturbed"), cluster.workers
    killed = wait_for(lambda: training_worker(first))
    killed.kill()
    cut_off = wait_for(lambda: training_worker(first, killed) and training_worker(second))
    second.run("ip", "link", "set", "eth0", "down")
    time.sleep(20)
    assert job.poll() is None and cut_off.is_running()
    second.run("ip", "link", "set", "eth0", "up")
    finished(job)
    assert score(cluster.fetched("disturbed")) == score(undisturbed)


def test_an_interrupted_fit_resumes_on_s3_and_prints_no_key(cluster):
    (cluster.folder / "slow.yaml").write_text("latent_size: 16\nregressors_per_task: 1\nregressor_steps: 1000\n")
    fit = ["classpull", "fit", "wine", "--config", cluster.folder / "slow.yaml", "--out", S3.format("resumed")]
    interrupt = f"""
import contextlib, subprocess
from classpull.io.location import Location
out = Location.of({fit[-1]!r})
with subprocess.Popen({list(map(str, fit))}) as fit:
    while fit.poll() is None:
        with contextlib.suppress(OSError):  # on S3 a folder is there only while it holds a file
            if "regressors-1." in str(out.files()):
                break
    fit.terminate()
"""
    cluster.head.python(interrupt)
    assert "secret" not in cluster.head.run(*fit)
    found = cluster.fetched("resumed")
    assert sorted(path.name for path in found.iterdir()) == ["model.safetensors", "summary.json"]
    assert json.loads((found / "summary.json").read_text())["slices_resumed"] >= 2


GROW = """
import json, sys, time, ray
sys.path.append("tests")
from classpull import tune
from classpull.engines import execute
from classpull.engines.ray.resources import can_grow
from classpull.tuning import search
from helpers import blobs, quick
from hosts import wait_for

def nodes():
    return sum(node["Alive"] for node in ray.nodes()) - 1

class LongTrials(search.Trials):
    "They last until a second node has come, which only the trials that wait behind them can ask for."

    def rungs(self, changes):
        while nodes() < 2:
            time.sleep(0.1)
        return super().rungs(changes)

ray.init("auto", log_to_driver=False)
found = [wait_for(can_grow, 60), nodes()]
if sys.argv[1] == "fit":
    def work(engine):
        engine.claim("auto")
        return engine.threads
    found += [execute(work, "auto"), quick(ray="auto").fit(*blobs()).summary_["pairs_streamed"]]
else:
    search.Trials = LongTrials
    found += [len(tune(*blobs(), quick(), trials=6, minutes=3, ray="auto").trials), nodes()]
print(json.dumps(found))
"""


@pytest.mark.parametrize(("work", "cores", "expected"), [("fit", 2, [2, 1140]), ("search", 1, [6, 2])])
def test_the_autoscaler_grows_from_zero(work, cores, expected, tmp_path):
    """A fit gets both cores of a node that was not there when it began. A search asks for more than one node."""
    workers = {"resources": {"CPU": cores, "object_store_memory": 200_000_000}, "node_config": {}, "max_workers": 2}
    head_type = {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0}
    provider = {"type": "fake_multinode", "use_node_id_as_ip": True, "disable_node_updaters": True}
    config = {
        "cluster_name": "test",
        "max_workers": 2,
        "provider": provider | {"disable_launch_config_check": True, "gcs_address": f"{HEAD}:6379"},
        "available_node_types": {"ray.head.default": head_type, "cpu": workers},
        "head_node_type": "ray.head.default",
        "idle_timeout_minutes": 10,
        **{name: {} for name in ("auth", "file_mounts")},
        **{name: [] for name in ("cluster_synced_files", "worker_setup_commands", "worker_start_ray_commands")},
    }
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(config))
    with hosts(1) as (head,):
        head.env |= {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1", "RAY_enable_autoscaler_v2": "0"}
        head.start_ray("--head", "--num-cpus=0", "--include-dashboard=false", f"--autoscaling-config={tmp_path}/a.yaml")
        assert json.loads(head.run("python", "-c", GROW, work).splitlines()[-1]) == [True, 0, *expected]


@pytest.mark.parametrize("newer", "01")
def test_a_cluster_that_cannot_grow_is_not_waited_for(newer):
    """Ray reports on such a cluster through either of its autoscalers. One that could grow would get 600 s."""
    with hosts(1) as (head,):
        head.env["RAY_enable_autoscaler_v2"] = newer
        head.start_ray("--head", "--num-cpus=0", "--include-dashboard=false")
        with pytest.raises(AssertionError, match=r"ClusterError: Asked for 1 x \(1 CPU\)"):
            head.python("from classpull.engines import execute; execute(lambda engine: engine.claim('cpu'), 'auto')")
