"""A real cluster of a head and two one-core nodes."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import ray
import torch
import yaml
from pyarrow import parquet

from classpull import ClusterError, MahalanobisAutoencoder, RayConfig, evaluate, load, pipeline, trainable, tune
from classpull.data.rows import Rows
from classpull.engines import execute
from classpull.io.location import Location
from classpull.io.tables import open_table
from classpull.networks.autoencoder import Autoencoder, Sizes
from classpull.networks.loss import Batch, Loss, Terms
from classpull.numerics.sampling import Random
from classpull.tuning.search import winner
from classpull.tuning.study import Study
from classpull.tuning.trial import Trials
from helpers import PHOTO, blobs, held_out_score, photos, quick, recipe_for

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("cluster")]


def test_the_driver_of_a_fit_from_parquet_never_reads_whole_rows(cli, wine, monkeypatch):
    wine.to_parquet("a.parquet")
    Path("a.yaml").write_text("epochs: 50\nregressor_steps: 50\nregressors_per_task: 8\nprecision: float32\n")
    cli("fit a.parquet --label kind --out local --config a.yaml")
    monkeypatch.delattr("classpull.io.tables.TableFile.batches")
    monkeypatch.delattr("classpull.io.tables.TableFile.columns")
    assert "autoencoder on cpu" in cli("fit a.parquet --label kind --out model --config a.yaml --ray auto")
    summary = json.loads(Path("model/summary.json").read_text())
    assert summary["pairs_streamed"] == summary["n_pairs"] == 10_648
    X = wine.drop(columns="kind")
    ours, theirs = (load(name).transform(X) / X.std().to_numpy() for name in ("model", "local"))
    np.testing.assert_allclose(ours, theirs, atol=0.02)


def test_the_regressors_spread_over_the_nodes():
    """They have enough work that one node cannot finish it while the other's worker is still starting."""
    fitted = quick(ray="auto", latent_size=16, regressors_per_task=1, regressor_steps=2000).fit(*blobs())
    assert fitted.summary_["regressor_nodes"] == 2


def test_two_workers_learn_what_neither_shard_can_alone():
    """Workers take alternate rows, so each sees only one class. Nothing else is taught: there are too many rows."""
    X, y = blobs([2100, 2100])
    order = np.arange(4200).reshape(2, -1).T.ravel()
    X_test, y_test = blobs([100, 100], seed=1)
    fitted = quick(ray=RayConfig("auto", num_workers=2), epochs=8).fit(X[order], y[order])
    assert (fitted.class_probabilities(X_test).argmax(1) == y_test).mean() > 0.95


def test_two_workers_have_the_gradient_of_one_with_the_metric_on(tmp_path):
    def gradients(rank, world):
        rng = Random(0, "test")
        network = replace(Autoencoder.initial(Sizes((8,), 4, (8,)), 6, 3, rng), metric=rng.normal(6, 3))
        rows, labels = (table.chunk(world)[rank] for table in (rng.normal(40, 6), rng.below(3, 40)))
        loss = Loss(network, Terms(label_weight=1, metric_weight=1), world=world)
        if world > 1:
            torch.distributed.init_process_group("gloo", f"file://{tmp_path}/meeting", world_size=world, rank=rank)
        wrapped = torch.nn.parallel.DistributedDataParallel(loss) if world > 1 else loss
        wrapped(Batch(rows, rows, slice(None), labels, torch.ones(len(rows)), None)).backward()
        return [weight.grad for weight in loss.weights]

    on_a_node = ray.remote(max_calls=1)(gradients)
    for found in ray.get([on_a_node.remote(rank, 2) for rank in (0, 1)]):
        torch.testing.assert_close(found, gradients(0, 1), atol=1e-5, rtol=1e-4)


def test_an_error_that_would_recur_is_not_retried(tmp_path):
    def fail(*_):
        with (tmp_path / "calls").open("a") as calls:
            calls.write("x")
        raise MemoryError("No room.")

    class Failing(Trials):
        rungs = fail

    rows, records = Rows.of(*blobs()), []
    recipe = recipe_for(quick(), rows)
    recipe = replace(recipe, learning=replace(recipe.learning, criterion=fail), device="cpu")
    with pytest.raises(MemoryError, match="No room"):
        execute(lambda engine: pipeline.fit(pipeline.Run(engine), pipeline.Source.of(engine, rows), recipe), "auto")
    search = Failing(rows, quick().settings()), {"latent_size": [4]}, Study(None), 1, None, records.append
    execute(lambda engine: engine.search(*search), "auto")
    assert (tmp_path / "calls").read_text() == "xx" and records[0]["error"] == "No room."


def test_the_m_ae_with_fewer_rows_than_workers_could_share():
    X, y = blobs([2, 1])
    estimator = MahalanobisAutoencoder(hidden_size=8, epochs=5, ray=RayConfig("auto", num_workers=2))
    assert np.isfinite(estimator.fit_transform(X, y)).all()


@pytest.mark.parametrize(
    ("asked", "shown"), [({"num_workers": 4}, r"4 x \(1 CPU\).* has 2 CPU"), ({"use_gpu": True}, r"1 GPU\).* 0 GPU")]
)
def test_a_fixed_cluster_refuses_what_it_cannot_give(asked, shown):
    with pytest.raises(ClusterError, match=shown):
        quick(ray=RayConfig("auto", **asked)).fit(*blobs())


def test_storage_that_the_nodes_cannot_see_is_reported_before_training(tmp_path):
    """/proc/self/cwd is this folder for the driver, and another for every worker."""
    private = Location(pa.fs.LocalFileSystem(), "/proc/self/cwd/run")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ClusterError, match="cannot see /proc/self/cwd/run"):
        patch.chdir(tmp_path)
        quick(ray="auto", checkpoints=private, epochs=10**6).fit(*blobs())


@pytest.mark.parametrize(
    ("source", "out"), [("a.parquet", "b.parquet"), ("a.parquet", "parts"), ("a.csv", "b.parquet")]
)
def test_a_bulk_transform_equals_the_local_one(cli, wine, source, out):
    wine.insert(0, "id", [f"{i:04}" for i in range(len(wine))])
    wine.to_parquet("a.parquet", row_group_size=15)
    wine.to_csv("a.csv", index=False)
    cli(f"fit {source} --label kind --out model --config quick.yaml")
    cli(f"transform model {source} --out local.parquet --novelty")
    assert "178 rows" in cli(f"transform model {source} --out {out} --novelty --ray auto")
    pd.testing.assert_frame_equal(pd.read_parquet(out), pd.read_parquet("local.parquet"), rtol=1e-4)


def test_predictions_and_suggestions_on_a_cluster(cli, wine):
    wine.assign(kind=wine.kind.where(wine.index % 3 == 0)).to_parquet("a.parquet")
    wine.assign(ash=wine.ash + 1).to_parquet("new.parquet", row_group_size=50)
    cli("fit a.parquet --label kind --out model --config quick.yaml")
    assert "most in 'ash'" in cli("predict model new.parquet --out parts --ray auto")
    assert {"set", "trust"} < set(pd.read_parquet("parts").columns)
    for out in ("here.csv", "there.csv --ray auto"):
        cli(f"suggest a.parquet --label kind --count 3 --out {out}")
    assert Path("here.csv").read_text() == Path("there.csv").read_text()


def test_a_bad_cell_in_a_late_block_is_bad_input(cli, wine):
    wine.to_parquet("a.parquet")
    cli("fit a.parquet --label kind --out model --config quick.yaml")
    wine.loc[170, "hue"] = np.inf
    wine.to_parquet("b.parquet", row_group_size=50)
    assert "Error: Column 'hue': inf is infinite" in cli("transform model b.parquet --out parts --ray auto", code=2)
    assert not Path("parts").exists()


def test_rows_keep_their_order_when_the_first_block_is_slow(tmp_path):
    parquet.write_table(pa.table({"n": range(100)}), tmp_path / "a.parquet", row_group_size=25)

    def slow_at_first(batch):
        threading.Event().wait(2 * (batch["n"][0].as_py() == 0))
        return batch

    file = open_table(Location.of(tmp_path / "a.parquet"))
    batches = execute(lambda engine: list(engine.tables(file).batches(slow_at_first)), "auto")
    assert pa.concat_tables(batches)["n"].to_pylist() == list(range(100))


def test_splits_in_parallel_give_the_local_scores():
    X, y = blobs(gap=1.5)
    local, parallel = (evaluate(X, y, quick(), repeats=1, ray=where).metrics["classifiers"] for where in (None, "auto"))
    for name in local:
        assert parallel[name]["accuracy"] == pytest.approx(local[name]["accuracy"], abs=0.04)


def test_a_search_beats_poor_settings_and_stops_poor_trials_early(digits):
    X, X_test, y, y_test = digits
    poor = quick(learning_rate=1e-5, epochs=100, regressor_steps=200)
    search = tune(X, y, poor, space={"learning_rate": {"low": 1e-4, "high": 3e-2, "log": True}}, trials=10, ray="auto")
    assert len(search.trials) == 10
    assert (search.trials[0]["settings"], search.trials[0]["rung"]) == ({}, 3)
    assert min(trial["rung"] for trial in search.trials) == 1
    assert search.estimator.learning_rate == search.best["learning_rate"]
    assert held_out_score(search.estimator, X, y, X_test, y_test) > 0.8


def test_photos_pass_the_backbone_on_the_nodes(monkeypatch):
    X, y = photos(6)
    monkeypatch.setattr("classpull.features.backbone._embeddings", seen_here := {})
    fitted = quick(image_shape=PHOTO, ray="auto").fit(X, y)
    assert not seen_here
    assert (fitted.class_probabilities(X).argmax(1) == y).all() and len(seen_here) == 6


def test_a_trial_scores_the_regressors_too(digits):
    search = tune(
        digits[0], digits[2], quick(regressor_steps=1), space={"regressor_steps": [200]}, trials=2, ray="auto"
    )
    assert search.best == {"regressor_steps": 200}


def test_a_winner_must_beat_the_defaults_by_more_than_noise():
    defaults = {"settings": {}, "rung": 3, "score": 0.5, "by_row": [0, 1] * 20}
    lucky = {"settings": {"depth": 2}, "rung": 3, "score": 0.525, "by_row": [1, 0] * 19 + [1, 1]}
    better = {"settings": {"depth": 5}, "rung": 3, "score": 0.75, "by_row": [0.5, 1] * 20}
    assert (winner([defaults, lucky]), winner([defaults, lucky, better])) == ({}, {"depth": 5})


def test_the_tune_command_resumes_and_its_settings_refit(cli, wine, monkeypatch):
    wine.assign(batch=np.arange(178) // 6).to_csv("a.csv", index=False)
    Path("a.yaml").write_text("epochs: 20\nn_components: 4\n")
    command = "tune a.csv --label kind --group batch --method mahalanobis --config a.yaml --ray auto --out found"
    with monkeypatch.context() as patch:  # the run dies after its search, before the refit
        patch.setattr("classpull.tuning.search.winner", lambda _: signal_interrupt())
        cli(f"{command} --trials 3", code=130)
    earlier = Study(Location.of(next(Path("found").glob("*/*/study.json")))).records
    cli(f"{command} --trials 5")
    trials = pd.read_csv("found/trials.csv")
    assert len(earlier) == 3 and len(trials) == 5 and (trials.depth == "default").sum() == 1
    assert {trial["seconds"] for trial in earlier} <= set(trials.seconds)
    assert Path("found/score-by-depth.png").read_bytes().startswith(b"\x89PNG")
    assert yaml.safe_load(Path("found/best.yaml").read_text())["method"] == "mahalanobis"
    cli("fit a.csv --label kind --group batch --config found/best.yaml --out again")
    assert load("again").get_params() == load("found").get_params()


@pytest.mark.parametrize("settings", [{"preset": "paper"}, {"depth": "auto"}])
def test_a_search_of_an_automatic_depth_searches_the_depth(settings):
    estimator = MahalanobisAutoencoder(hidden_size=8, epochs=3, **settings)
    search = tune(*blobs(), estimator, trials=5, ray="auto")
    assert len({trial["layers"] for trial in search.trials}) > 2


def signal_interrupt():
    raise KeyboardInterrupt


def test_a_bad_space_is_refused(cli):
    Path("space.yaml").write_text("latent_sise: [4, 8]")
    assert "Did you mean 'latent_size'" in cli("tune wine --out found --space space.yaml", code=2)


def test_the_trainable_runs_in_a_users_own_tuner(tmp_path):
    tuner = ray.tune.Tuner(
        trainable(*blobs(), quick()),
        param_space={"learning_rate": ray.tune.grid_search([1e-7, 1e-2])},
        tune_config=ray.tune.TuneConfig(metric="score", mode="max"),
        run_config=ray.tune.RunConfig(storage_path=str(tmp_path), verbose=0),
    )
    assert tuner.fit().get_best_result().config == {"learning_rate": 1e-2}


def test_gpu_work_waits_for_a_gpu_node_and_shares_it_in_fractions(cluster):
    """The GPU is logical: Ray schedules by it, and torch falls back to the CPU."""
    config = RayConfig("auto", use_gpu=True, wait_seconds=120, gpu_fraction=0.5)
    estimator = quick(ray=config, regressors_per_task=2)
    with ThreadPoolExecutor() as pool:
        fitting = pool.submit(estimator.fit, *blobs())
        assert not wait([fitting], timeout=3).done
        cluster.add_node(num_cpus=2, num_gpus=1)
    assert fitting.result().summary_["regressor_nodes"] == 1

    def assigned(engine):
        engine.claim("auto")
        return list(engine.map(lambda: ray.get_runtime_context().get_assigned_resources(), [()]))

    def stage(engine):
        engine.claim("auto")
        return [
            engine.get(engine.run(lambda: ray.get_runtime_context().get_assigned_resources(), gpu=g)) for g in (0, 1)
        ]

    assert [found.get("GPU") for found in execute(stage, RayConfig("auto", gpu_fraction=0.5))] == [None, 0.5]
    assert execute(assigned, RayConfig("auto", gpu_fraction=0.5)) == [(0, {"CPU": 1, "GPU": 0.5})]


def test_on_a_node_with_two_gpus_each_piece_of_work_would_use_its_own(cluster):
    """CUDA keeps the first value of the variable that a process shows it, and so does this stand-in."""

    def first_and_given(*_):
        threading.Event().wait(0.3)
        first = os.environ.setdefault("FIRST_GPU", os.environ["CUDA_VISIBLE_DEVICES"])
        return np.array([[int(first), int(ray.get_gpu_ids()[0])]])

    def work(engine):
        engine.claim("auto")
        found = [result for _, result in engine.map(first_and_given, [()] * 8)]
        found += [*engine.map_batches(first_and_given, 4), engine.get(engine.run(first_and_given, gpu=True))]
        return engine.threads, np.concatenate(found)

    for node in [node for node in cluster.worker_nodes if node.get_resource_and_label_spec().num_gpus]:
        cluster.remove_node(node)
    cluster.add_node(num_cpus=4, num_gpus=2)
    threads, found = execute(work, RayConfig("auto", gpu_fraction=1, resources={"CPU": 3}))
    assert threads == 3 and set(found[:, 1]) == {0, 1} and (found[:, 0] == found[:, 1]).all()
