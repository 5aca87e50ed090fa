import json
import resource
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from classpull import InputError, limits, load
from classpull.io.location import Location
from helpers import COMMAND, ROOT, run_python


def test_help_imports_neither_torch_nor_ray():
    code = "import sys, atexit; atexit.register(lambda: print({'torch', 'ray'} & set(sys.modules)))\n"
    printed = run_python(code + "from classpull.cli import main; main(['fit', '--help'])").stdout
    assert "--label" in printed and printed.endswith("set()\n")


def test_yaml_numbers_and_misspelt_keys(cli):
    Path("a.yaml").write_text("lr: 1e-3\nepochs: 2\nregressor_steps: 2\n")
    cli("fit wine --out model --config a.yaml")
    assert load("model").learning_rate == 0.001
    Path("a.yaml").write_text("latent_sise: 4\nray: {num_worker: 2}\n")
    printed = cli("fit wine --out other --config a.yaml", code=2)
    assert "Did you mean 'latent_size'" in printed and "Did you mean 'num_workers'" in printed


def test_bad_input_is_refused_before_ray_is_imported(tmp_path, wine):
    wine.assign(name=[f"n{i}" for i in range(len(wine))]).to_csv(tmp_path / "a.csv", index=False)
    code = "import sys; sys.modules['ray'] = None; from classpull.cli import main; main()"
    arguments = ["fit", "a.csv", "--label", "name", "--out", "m", "--ray", "local"]
    done = subprocess.run([sys.executable, "-c", code, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith("Error: The labels look like unique IDs") and "Traceback" not in done.stderr


@pytest.mark.parametrize("keys", ["key:hidden@", "key:hid/den@"])
def test_no_error_shows_the_keys_in_a_uri(keys):
    message = f"There is no file named 's3://{keys}bucket/a.csv?token=hidden'. Try again?"
    assert str(InputError(message)) == "There is no file named 's3://bucket/a.csv'. Try again?"


def test_a_finished_model_is_replaced_only_with_overwrite(cli):
    cli("fit wine --out model --config quick.yaml")
    before = Path("model/model.safetensors").read_bytes()
    assert "--overwrite" in cli("fit wine --out model --config quick.yaml --seed 1", code=2)
    assert Path("model/model.safetensors").read_bytes() == before
    cli("fit wine --out model --config quick.yaml --seed 1 --overwrite")
    assert Path("model/model.safetensors").read_bytes() != before
    assert sorted(path.name for path in Path("model").iterdir()) == ["model.safetensors", "summary.json"]


def test_no_file_is_replaced_unasked_and_a_private_one_stays_private(cli):
    Path("model").mkdir()
    for theirs in (Path("model/summary.json"), Path("b.csv")):
        theirs.write_text("theirs")
        theirs.chmod(0o600)
    for command, theirs in [
        ("fit wine --out model --config quick.yaml", Path("model/summary.json")),
        ("predict model wine --out b.csv", Path("b.csv")),
    ]:
        assert "--overwrite" in cli(command, code=2) and theirs.read_text() == "theirs"
        cli(f"{command} --overwrite")
        assert theirs.read_text() != "theirs" and theirs.stat().st_mode & 0o777 == 0o600


def test_a_finished_fit_clears_only_its_own_checkpoints(cli):
    (other := Path("model/classpull-checkpoints/another/autoencoder.safetensors")).parent.mkdir(parents=True)
    other.write_text("unfinished")
    cli("fit wine --out model --config quick.yaml")
    assert list(Path("model/classpull-checkpoints").rglob("*")) == [other.parent, other]


def test_two_runs_on_one_folder_do_not_mix(cli):
    with Location.of("model").claimed():
        assert "Another run" in cli("fit wine --out model", code=2)


def test_an_output_that_is_the_input_is_refused(cli, wine):
    wine.to_csv("a.csv", index=False)
    Path("link.csv").symlink_to("a.csv")
    before = Path("a.csv").read_bytes()
    cli("fit a.csv --label kind --out model --config quick.yaml")
    for out in ("a.csv", "./link.csv"):
        assert "would overwrite" in cli(f"transform model a.csv --out {out}", code=2)
    assert Path("a.csv").read_bytes() == before


def test_the_m_ae_writes_its_code_beside_the_carried_columns(cli, wine):
    wine.to_csv("a.csv", index=False)
    Path("a.yaml").write_text("n_components: 2\nepochs: 5\n")
    cli("fit a.csv --label kind --out model --method mahalanobis --config a.yaml")
    cli("transform model a.csv --out b.csv")
    assert list(pd.read_csv("b.csv").columns) == ["kind", "latent0", "latent1"]


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 130)])
def test_an_interrupted_fit_resumes_to_the_same_model_and_a_changed_one_starts_afresh(cli, stop, code):
    Path("a.yaml").write_text("epochs: 20\nlatent_size: 12\nregressors_per_task: 1\nregressor_steps: 400\n")
    fit = "fit wine --config a.yaml --out"
    with subprocess.Popen([*COMMAND, *fit.split(), "resumed"]) as running:
        while running.poll() is None and not list(Path().glob("resumed/*/*/regressors-1.safetensors")):
            time.sleep(0.005)
        running.send_signal(stop)
    assert running.returncode == code
    shutil.copytree("resumed", "changed")
    for out in ("resumed", "whole", "changed --seed 1"):
        cli(f"{fit} {out}")
    resumed, changed = (json.loads(Path(out, "summary.json").read_text()) for out in ("resumed", "changed"))
    assert resumed["slices_resumed"] >= 2 and changed["slices_resumed"] == 0
    assert Path("resumed/model.safetensors").read_bytes() == Path("whole/model.safetensors").read_bytes()


def too_wide(folder):
    (folder / "a.csv").write_text(",".join(f"c{i}" for i in range(limits.COLUMNS + 1)) + "\n")
    return ["a.csv", "--label", "c0"], "Too many columns"


def too_many_classes(folder):
    np.savez(folder / "a.npz", X=np.ones((12_000, 2)), y=np.arange(12_000) // 2)
    return ["a.npz"], "Too many classes"


def too_large_an_image(folder):
    (folder / "images" / "a").mkdir(parents=True)
    Image.new("1", (10_000, 10_000)).save(folder / "images" / "a" / "1.png")
    return ["images"], "Too many pixels"


def too_large_a_network(folder):
    (folder / "a.yaml").write_text("hidden_sizes: [100000, 100000]")
    return ["wine", "--config", "a.yaml"], "Too many weights"


@pytest.mark.parametrize("make", [too_wide, too_many_classes, too_large_an_image, too_large_a_network])
def test_input_past_a_limit_is_refused_under_a_cap_on_memory(tmp_path, make):
    arguments, cause = make(tmp_path)
    done = subprocess.run(
        [*COMMAND, "fit", *arguments, "--out", "m"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=120,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30)),
    )
    assert done.returncode == 2 and cause in done.stderr


@pytest.mark.cluster
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_outside_the_checkout(tmp_path, source):
    """The dependencies come from this environment, since the tests have no network."""
    pip, copy = [sys.executable, "-m", "pip", "--quiet"], tmp_path / "copy"
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    shutil.copytree(ROOT / "distributed", copy / "distributed", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    if source == "wheel":
        subprocess.run([*pip, "wheel", *offline, "--wheel-dir", tmp_path, copy], check=True)
        target = next(tmp_path.glob("*.whl"))
    else:
        commit = "git init -q && git add . && git -c user.name=t -c user.email=t@example.org commit -qm copy"
        subprocess.run(commit, shell=True, cwd=copy, check=True)
        target = f"git+file://{copy}"
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    packages = next(venv.glob("lib/*/site-packages"))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    subprocess.run([venv / "bin/python", *pip[1:], "install", *offline, "--ignore-installed", target], check=True)
    shutil.rmtree(copy)

    (tmp_path / "a.yaml").write_text("epochs: 5\nregressor_steps: 5\n")
    fit = [venv / "bin/classpull", "fit", "wine", "--out", "m", "--config", "a.yaml", "--ray", "local"]
    done = subprocess.run(fit, cwd=tmp_path, capture_output=True, text=True)
    assert "10,648, of which 10,648 were streamed" in done.stdout, done.stderr
    assert (packages / "classpull/evaluation/report.html").exists()
