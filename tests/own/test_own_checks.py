"""Finding a user's parts, telling their versions apart, and naming their faults."""

import textwrap
from pathlib import Path

import numpy as np
import pytest

from omada_jax.commands import main
from omada_jax.config import load_config, modules
from omada_jax.config.loading import flatten, with_defaults
from omada_jax.errors import UserError
from omada_jax.runs import identity
from omada_jax.runs.phases import teachers
from omada_jax.runs.plan import make_plan
from omada_jax.runtime import devices
from tests.support import TINY, tiny_config

FAULTY = """
import flax.linen as nn
import numpy as np
from omada_jax.methods import Augmentation

def network(body):
    class Net(nn.Module):
        num_classes: int

        @nn.compact
        def __call__(self, images, train):
            return body(images.reshape(len(images), -1), self.num_classes)
    return Net

Linear = network(lambda x, classes: nn.Dense(classes)(x))
Narrow = network(lambda x, classes: nn.Dense(3)(x))
Pair = network(lambda x, classes: (nn.Dense(classes)(x), x))
Broken = network(lambda x, classes: x.missing)
instance = Linear(10)

class NoClasses(nn.Module):
    def __call__(self, images, train): ...

class NoTrain(nn.Module):
    num_classes: int
    def __call__(self, images): ...

class NoApply(Augmentation): ...

def two_arguments(images, targets): ...
def images_alone(key, images, targets): return images
def cropped(key, images, targets): return images[:, 1:], targets
def hard(key, images, targets): return images, targets.argmax(-1)
def summed(logits, targets): return (logits * targets).sum()
def with_numpy(key, images, targets): return np.asarray(images), targets
"""


@pytest.mark.parametrize(
    ("choices", "flag", "message"),
    [
        ("omada", "model.net=absent:Net", "there is no absent.py"),
        ("omada", "model.net=my_net.py:Net", "takes MODULE:NAME"),
        ("omada", "model.net=my_net:Nett", "Did you mean 'Net'"),
        ("omada", "model.net=code:Net", "Rename your file"),
        ("omada", "model.net=unclosed:Net", "SyntaxError"),
        ("omada", "model.net=faulty:instance", "not an instance"),
        ("omada", "model.net=faulty:NoClasses", "num_classes"),
        ("omada", "model.net=faulty:NoTrain", "train: bool"),
        ("omada", "model.net=faulty:Narrow", "shape (7, 10). It gives float32 of shape (7, 3)"),
        ("omada", "model.net=faulty:Pair", "gives a tuple"),
        ("omada", "model.net=faulty:Broken", "faulty.py, line 18"),
        ("manifold_mixup", "model.net=my_net:Net", "layers.site"),
        ("base,ensemble=batch", "model.net=my_net:Net", "layers.conv"),
        ("base,ensemble=dropout", "model.net=faulty:Linear", "nn.Dropout"),
        ("omada", "augment.own=my_method", "takes MODULE:NAME"),
        ("omada", "augment.own=my_net:Net", "or an Augmentation"),
        ("omada", "augment.own=faulty:NoApply", "apply(self, state, batch, key)"),
        ("omada", "augment.own=faulty:two_arguments", "its signature is (images, targets)"),
        ("omada", "augment.own=faulty:images_alone", "a pair"),
        ("omada", "augment.own=faulty:cropped", "(16, 7, 8, 1)"),
        ("omada", "augment.own=faulty:hard", "targets [batch, classes]"),
        ("omada", "augment.own=faulty:with_numpy", "np.asarray(images)"),
        ("omada", "train.loss=faulty:summed", "a loss for each row: floats of shape (7,)"),
        ("omada", "train.loss=faulty:hard", "its signature is (key, images, targets)"),
        ("omada,net=my_net:Net", "own.featurs=3", "own.featurs"),
        ("omada,net=my_net:Net", "own.features=wide", "a whole number"),
        ("omada", "model.init_from=nowhere", "neither a run nor a bundle"),
    ],
)
def test_a_fault_is_named_before_any_work(choices, flag, message, project, capsys):
    (project / "faulty.py").write_text(FAULTY)
    (project / "unclosed.py").write_text("class Net(")
    assert main(["train", f"--config={TINY}:{choices}", f"--config.{flag}", "--workdir=run"]) == 1
    assert message in capsys.readouterr().err
    assert not (project / "run").exists()


@pytest.mark.slow
def test_the_step_minimises_the_users_loss_and_teachers_keep_cross_entropy(project):
    keys = {"train__loss": "my_loss:brier", "own__scale": 3.0, "attack__teachers": 1}
    plan = make_plan(tiny_config("base,net=tests.support:Shallow", **keys), "run")
    logits, targets = np.log([[0.5, 0.25, 0.25]]), np.eye(3)[:1]
    task = plan.classifier_task()
    assert task.pure_step.loss(logits, targets) == pytest.approx(3 * (0.25 + 2 * 0.0625))
    assert teachers.make_task(plan, 0).pure_step.loss(logits, targets) == pytest.approx(np.log(2))

    def first_loss(task):
        _, figures = task.step(devices.replicate(task.init().device), 0)
        return float(figures["loss"][0][0])

    doubled = make_plan(
        tiny_config("base,net=tests.support:Shallow", **keys | {"own__scale": 6.0}), "run"
    )
    assert first_loss(doubled.classifier_task()) == pytest.approx(2 * first_loss(task))
    assert "train.loss" not in teachers.recipe(plan.record, 0)["settings"]


def test_a_network_that_takes_layers_suits_every_method_and_ensemble(project):
    config = tiny_config("manifold_mixup,ensemble=batch,net=tests.support:Shallow")
    assert "RankOne_1" in make_plan(config, "run").model.template()["params"]


def test_a_config_file_brings_its_parts_and_their_keys(project, tmp_path_factory, monkeypatch):
    source = """
        from omada_jax.config import small_config

        def get_config(choices):
            config = small_config(choices, source="digits")
            config.augment.own = "my_method:Cutout"
            config.own = {"side": 0.25, "notes": {"names": ["a", "b"]}}
            return config
    """
    (project / "mine.py").write_text(textwrap.dedent(source))
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    plan = make_plan(load_config(project / "mine.py:base", {"own.side": "0.75"}), "run")
    assert plan.classifier_task().pure_step.stages[-1].side == 0.75
    assert plan.settings.own.notes == {"names": ("a", "b")}
    assert flatten(with_defaults(plan.record["config"])) == flatten(plan.config)


def test_an_edit_to_an_imported_helper_changes_the_digest_and_the_code(project):
    (project / "lab").mkdir()
    (project / "lab/parts.py").write_text(
        "import numpy\nfrom . import helper\nvalue = helper.VALUE"
    )
    found = []
    for value in (1, 2, 1):
        (project / "lab/helper.py").write_text(f"VALUE = {value}")
        (project / "unrelated.py").write_text(f"VALUE = {len(found)}")
        code = next(modules.versions("augment.own", "lab.parts:value", []))
        assert code.load() == value
        found.append(code.digest)
    assert found[0] == found[2] != found[1]


def test_an_edit_renames_only_the_phases_that_use_the_code(project):
    def names():
        config = tiny_config(model__net="my_net:Net", augment__own="my_method:Cutout")
        record = make_plan(config, "run").record
        return {phase: identity.recipe(phase, record) for phase in identity.PHASES}

    for file, expected in (("my_method.py", []), ("my_net.py", ["teacher"])):
        before = names()
        Path(file).write_text(Path(file).read_text() + "\nEDITED = True\n")
        changed = [phase for phase, recipe in names().items() if recipe != before[phase]]
        assert changed == [*expected, "classifier", "choice", "evaluation"]


def test_a_teacher_has_the_users_network_and_not_the_users_stage(project):
    config = tiny_config(model__net="my_net:Net", augment__own="my_method:Cutout")
    plan = make_plan(config, "run")
    step = teachers.make_task(plan, 0).pure_step
    assert step.stages == () and step.model.network == plan.model.network


def test_an_own_key_must_be_plain_data():
    config = tiny_config().unlock()
    config.own.table = np.zeros(2)
    with pytest.raises(UserError, match=r"own\.table"):
        with_defaults(config)
