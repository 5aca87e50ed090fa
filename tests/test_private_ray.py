import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

from classpull import ClusterError, RayConfig
from helpers import ROOT, blobs, quick, run_python

pytestmark = pytest.mark.cluster


@pytest.fixture
def proxy():
    """An HTTP proxy on loopback that forwards nothing. Yields its URL and the requests that it caught."""
    caught = []
    with socket.create_server(("127.0.0.1", 0)) as server:

        def serve():
            with suppress(OSError):
                while True:
                    with server.accept()[0] as client:
                        caught.append(client.recv(200))

        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{server.getsockname()[1]}", caught


def family(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).children(recursive=True)
    return []


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_it_is_quiet_contacts_nothing_listens_on_loopback_needs_a_token_and_stops(tmp_path, proxy):
    url, caught = proxy
    bare = {k: v for k, v in os.environ.items() if not k.upper().startswith(("RAY_", "NO_PROXY", "GLOO_"))}
    env = (
        bare | {"HOME": str(tmp_path)} | dict.fromkeys(["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"], url)
    )
    run_python(
        "import requests, contextlib\nwith contextlib.suppress(Exception): requests.get('http://127.0.0.1:9')", env=env
    )
    assert caught.pop().startswith(b"GET http://127.0.0.1:9")  # the mock does catch requests

    code = "from helpers import *; from classpull import RayConfig; quick(ray=RayConfig(num_workers=2)).fit(*blobs())"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    started, listening, stranger = set(), set(), None
    with subprocess.Popen([sys.executable, "-c", code], env=env, cwd=ROOT / "tests", **pipes) as caller:
        while caller.poll() is None:
            for process in family(caller.pid):
                started.add(process)
                with suppress(psutil.Error):
                    ports = {found.laddr for found in process.net_connections() if found.status == "LISTEN"}
                    listening |= {(address.ip, process.name()) for address in ports}
                    if process.name() == "gcs_server" and ports and len(started) > 8 and not stranger:
                        ask = f"import ray; ray.init('127.0.0.1:{ports.pop().port}')"
                        stranger = subprocess.Popen(
                            [sys.executable, "-c", ask], env=bare | {"RAY_AUTH_MODE": "disabled"}, **pipes
                        )
            time.sleep(0.1)
        assert (caller.returncode, caller.stdout.read()) == (0, b"")
    assert b"uthenticat" in stranger.communicate()[0]
    assert len(listening) > 3
    assert {found for found in listening if found[0] not in ("127.0.0.1", "::ffff:127.0.0.1", "::1")} == set()
    assert caught == []
    assert not [process for process in started if alive(process)]
    assert list(tmp_path.iterdir()) == []


def test_it_agrees_with_a_local_fit_and_leaves_the_callers_ray_alone():
    import ray

    X, y = blobs()
    ray.init("local", num_cpus=1, include_dashboard=False)
    try:
        kept, environment = ray.put("mine"), dict(os.environ)
        on_ray = quick(ray="local", precision="float32").fit(X, y)
        assert ray.get(kept) == "mine" and ray.cluster_resources()["CPU"] == 1
        assert dict(os.environ) == environment
    finally:
        ray.shutdown()
    assert on_ray.summary_["pairs_streamed"] == on_ray.n_pairs_ == 3 * 20 * 19
    np.testing.assert_allclose(on_ray.transform(X), quick(precision="float32").fit(X, y).transform(X), atol=2e-3)


def test_it_goes_when_its_caller_is_killed():
    code = "from helpers import *; quick(ray='local', epochs=10**6, verbose=True).fit(*blobs())"
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT / "tests", stderr=subprocess.PIPE) as caller:
        caller.stderr.readline()
        started = family(caller.pid)
        caller.kill()
    for _ in range(300):
        if any(map(alive, started)):
            time.sleep(0.1)
    assert len(started) > 3 and not any(map(alive, started))


def test_too_many_workers_shows_asked_against_available():
    with pytest.raises(ClusterError, match=r"Asked for 999 x \(1 CPU\).*available"):
        quick(ray=RayConfig("local", num_workers=999, use_gpu=False)).fit(*blobs())


def test_a_wrong_address_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(ClusterError, match="no Ray answered"):
        quick(ray=f"127.0.0.1:{silent.getsockname()[1]}").fit(*blobs())
