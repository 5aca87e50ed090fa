"""Runs each page's `python` and `sh` examples in order. `console` blocks need a checkout or a cluster."""

import re
from pathlib import Path

import pytest

from classpull import CentroidTransformer, MahalanobisAutoencoder, RayConfig
from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def marked(page):
    return pytest.param(page, id=page.name, marks=[pytest.mark.cluster] * (page.name == "clusters.md"))


@pytest.mark.parametrize("page", [marked(page) for page in PAGES if examples(page)])
def test_the_examples_run(page, cli, wine):
    wine.index = [f"S{i}" for i in range(len(wine))]
    wine.to_csv("rows.csv", index_label="sample")
    wine.drop(columns="kind").iloc[::9].to_csv("new.csv", index_label="sample")
    wine.drop(columns="kind").T.to_csv("assay.tsv", sep="\t", index_label="gene")
    wine[["kind"]].to_csv("samples.csv", index_label="sample")
    names = {}
    for language, code in examples(page):
        if language == "python":
            exec(code, names)
            continue
        for line in code.splitlines():
            words = line.partition("#")[0].split()
            cli(words[1:])
            assert Path(words[words.index("--out") + 1]).exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_names_every_setting():
    settings = {*CentroidTransformer().get_params(), *MahalanobisAutoencoder().get_params(), *RayConfig.model_fields}
    assert settings - set(re.findall(r"`(\w+)`", (ROOT / "docs/reference.md").read_text())) == set()
