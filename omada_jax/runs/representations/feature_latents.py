"""A backbone's frozen features as OMADA's latent space, with a plain head as its classifier."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from omada_jax._moved import former_names
from omada_jax.classifier.frozen import feature_inputs
from omada_jax.classifier.model import Model
from omada_jax.classifier.task import ClassifierTask
from omada_jax.data import Dataset
from omada_jax.errors import UserError
from omada_jax.omada.attack.explore import Exploration
from omada_jax.omada.attack.feature_space import FeatureSpace, in_photos
from omada_jax.reports.figures import attack_figure
from omada_jax.reports.inputs import LatentWording
from omada_jax.runs.representations import latent_head
from omada_jax.runs.representations.features import features_of
from omada_jax.storage import files
from omada_jax.storage.artefacts import Artefact

if TYPE_CHECKING:
    from omada_jax.runs.phases.phase import Prepared
    from omada_jax.runs.plan import Plan


class FeatureLatents:
    """Features are their own codes, so there is no decoder to judge and no second opinion."""

    wording = LatentWording(
        "a typical photo",
        "The paths run among features. Each point is shown by the training photo nearest to it.",
        "The photos nearest to some of the features that are added to the training batches.",
    )

    def require_generator(self) -> None:
        raise UserError("A run with a backbone has no generator: OMADA works on its features.")

    def describe(self, plan: Plan) -> tuple[str, str]:
        return "latent", "a plain head on the features"

    def check(self, plan: Plan) -> None:
        pass

    def dataset(self, plan: Plan) -> Dataset:
        return features_of(plan).dataset

    def task(self, plan: Plan) -> ClassifierTask:
        hidden, features = plan.settings.generator.hidden, features_of(plan)
        head: Any = plan.model.network.clone(head="mlp", width=hidden, reads_features=True)
        model = Model(head, feature_inputs(head))
        return latent_head.task(plan.settings, features.dataset, model, features.start)

    def weights_in(self, state: Any) -> dict[str, np.ndarray]:
        return files.flatten(state[0].variables)

    def train(self, plan: Plan) -> Artefact:
        return latent_head.trained(self.task(plan), plan.loop_settings)

    def generator(self, plan: Plan, weights: Mapping[str, np.ndarray]) -> FeatureSpace:
        return FeatureSpace(files.unflatten(weights))

    def judge(self, plan: Plan, generator: Any) -> dict[str, Any]:
        return {}

    def time_checks(self, plan: Plan, generator: Any) -> float:
        return 0.0

    def judge_set(self, plan: Plan, made: Prepared, relabelled: bool) -> None:
        pass

    def pictures(self, plan: Plan, generator: Any, decoded: np.ndarray) -> np.ndarray:
        """The nearest training photos."""
        nearest = generator.nearest(decoded, self.dataset(plan).train.images)
        return plan.dataset.train.images[nearest]

    def figures(self, plan: Plan, generator: Any, paths: list[Exploration]) -> dict[str, bytes]:
        features, photos = self.dataset(plan).train, plan.dataset.train
        shown = [in_photos(path, generator, features, photos) for path in paths]
        return {"attack_paths": attack_figure.paths_figure(shown, True)}


__getattr__ = former_names(__name__, {"obtain": "runs.phases.generator:obtain_generator"})
