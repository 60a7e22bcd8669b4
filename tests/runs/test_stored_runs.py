"""Runs that earlier releases stored. Add a folder for each new format; never change an old one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import omada_jax
from omada_jax.config.loading import with_defaults
from tests.support import logits_of

pytestmark = pytest.mark.slow

STORED = sorted(Path(__file__).with_name("stored").iterdir())


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_stored_run_opens_whole(folder):
    run = omada_jax.open_run(folder)
    dataset = run.dataset()
    logits = run.classifier().logits(dataset.test.images)
    np.testing.assert_allclose(logits, logits_of(folder), atol=1e-4)
    generator, validation = run.generator(), dataset.validation.images
    rebuilt = generator.decode(generator.encode(validation)).astype(float)
    error = np.abs(rebuilt - validation).mean() / 127.5
    assert error == pytest.approx(run.metrics["generator"]["reconstruction_error"], abs=1e-3)
    assert len(run.omada_set()) == run.metrics["omada_set"]["size"]


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_stored_run_resumes_to_its_stored_result(folder, tmp_path):
    workdir = shutil.copytree(folder, tmp_path / "run")
    shutil.rmtree(max((workdir / "checkpoints/classifier").iterdir(), key=lambda p: int(p.name)))
    shutil.rmtree(workdir / "predictions")
    artefacts = sorted((workdir / "artefacts").iterdir())
    config = with_defaults(json.loads((workdir / "config.json").read_text())["config"])
    omada_jax.train(config, workdir)
    np.testing.assert_allclose(logits_of(workdir), logits_of(folder), atol=1e-3)
    assert sorted((workdir / "artefacts").iterdir()) == artefacts
