import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from sklearn.datasets import load_digits, load_wine
from sklearn.model_selection import train_test_split

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")

# Before Ray is first imported: the tests' own clusters stay on loopback too.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"


@pytest.fixture(scope="session", autouse=True)
def ray_environment():
    from classpull.engines.ray.private import loopback_environment

    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in (loopback_environment(Path(home)) | {"RAY_TMPDIR": home}).items():
            if name not in ("TMPDIR", "PYTHONPATH"):
                patch.setenv(name, value)
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture(scope="session")
def digits():
    """X, X_test, y, y_test."""
    X, y = load_digits(return_X_y=True)
    return train_test_split(X, y, train_size=400, stratify=y, random_state=10)


@pytest.fixture
def wine():
    """The rows as a DataFrame, with a text label."""
    data = load_wine(as_frame=True)
    return data.data.assign(kind=np.array(["a", "b", "c"])[data.target])


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in tmp_path, checks its exit code, and returns all that it printed."""
    from classpull.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    Path("quick.yaml").write_text("epochs: 60\nregressor_steps: 60\nlatent_size: 8\nhidden_sizes: [32]\n")

    def run(line, code=0):
        with pytest.raises(SystemExit) as stopped:
            main(line.split() if isinstance(line, str) else line)
        printed = "".join(capsys.readouterr())
        assert stopped.value.code == code, printed
        return printed

    return run


@pytest.fixture(scope="module")
def cluster():
    """A head and two one-core nodes, which this process has joined."""
    import ray

    from nodes import ray_cluster

    with ray_cluster() as cluster:
        ray.init(cluster.address, log_to_driver=False)
        yield cluster
        ray.shutdown()
