"""The files under cluster/ and jobs/."""

import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import jsonschema
import pytest
import ray
import yaml

from classpull.config import MahalanobisSettings
from classpull.tuning.space import checked_space
from classpull.workflows.settings import build_estimator
from helpers import ROOT, run_python


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


JOIN = """
import ray
from classpull.engines import execute
ray._private.services.node_ip_address_from_perspective = lambda *_: "127.0.0.2"  # as on a machine with a network
print(execute(lambda engine: engine.room.slots, "127.0.0.1:{}"))
"""


@pytest.mark.cluster
def test_the_local_cluster_takes_a_job_and_a_driver_that_names_its_address(tmp_path):
    env = {k: v for k, v in os.environ.items() if not k.startswith("RAY_AUTH")} | {"HOME": str(tmp_path)}
    script, port, dashboard = [sys.executable, "cluster/local.py"], free_port(), free_port()
    (tmp_path / "a.yaml").write_text("epochs: 5\nregressor_steps: 5\n")
    submit = f"job submit --address http://127.0.0.1:{dashboard} --working-dir . --runtime-env cluster/runtime-env.yaml"
    job = f"python jobs/fit.py wine --out {tmp_path}/model --config {tmp_path}/a.yaml"
    with socket.socket() as another_rays_agent:
        with suppress(OSError):  # one may really be there
            another_rays_agent.bind(("127.0.0.1", 52365))
            another_rays_agent.listen()
        subprocess.run([*script, "start", "--port", port, "--dashboard-port", dashboard], cwd=ROOT, env=env, check=True)
    try:
        command = [Path(sys.executable).with_name("ray"), *submit.split(), "--", *job.split()]
        done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=300)
        plain = {k: v for k, v in env.items() if k != "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"}
        assert run_python(JOIN.format(port), env=plain).stdout.split()[-1] == "2"
    finally:
        subprocess.run([*script, "stop"], cwd=ROOT, env=env, check=True)
    assert done.returncode == 0 and "regressors: 100%" in done.stdout, done.stdout + done.stderr
    summary = json.loads((tmp_path / "model/summary.json").read_text())
    assert (summary["engine"], summary["pairs_streamed"]) == ("ray", 10_648)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(dashboard)))


def test_the_launcher_file_meets_rays_schema():
    config = yaml.safe_load((ROOT / "cluster/launcher-aws.yaml").read_text())
    jsonschema.validate(config, json.loads((Path(ray.__file__).parent / "autoscaler/ray-schema.json").read_text()))
    assert config["auth_mode"] == "token"
    for node in config["available_node_types"].values():  # Ray's defaults give workers no S3, and an old system
        assert {"IamInstanceProfile", "ImageId"} <= set(node["node_config"])


def test_the_kuberay_files_agree_with_each_other_and_with_the_pinned_ray():
    claim, cluster = yaml.safe_load_all((ROOT / "cluster/kuberay-cluster.yaml").read_text())
    job, spec = yaml.safe_load((ROOT / "cluster/kuberay-job.yaml").read_text())["spec"], cluster["spec"]
    assert f"ray=={spec['rayVersion']}" in (ROOT / "constraints.txt").read_text()
    assert spec["authOptions"] == {"mode": "token"}
    for group in [spec["headGroupSpec"], *spec["workerGroupSpecs"]]:
        assert (
            group["template"]["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
        )
    assert job["clusterSelector"] == {"ray.io/cluster": cluster["metadata"]["name"]}
    ours = [word.removeprefix("/opt/classpull/") for word in job["entrypoint"].split() if word.startswith("/opt")]
    assert ours and all((ROOT / path).exists() for path in ours)


def test_the_jobs_settings_are_valid():
    mnist, gpu = (
        build_estimator(str(ROOT / f"jobs/{name}.yaml"), None, None, None, None)[0] for name in ("mnist", "gpu")
    )
    assert (mnist.hidden_sizes, mnist.latent_size, gpu.ray.use_gpu) == ((512,), 256, True)
    assert len(checked_space(yaml.safe_load((ROOT / "jobs/m-ae-space.yaml").read_text()), MahalanobisSettings())) == 3
