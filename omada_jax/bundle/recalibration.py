"""A new bundle, whose temperature and decision are fitted on other labelled images."""

import logging
from collections.abc import Mapping
from typing import Any

from etils import epath

from omada_jax.bundle import writing
from omada_jax.bundle.reading import open_classifier
from omada_jax.bundle.scoring import typical_rows, unseen_rows
from omada_jax.data.loading import load_labelled
from omada_jax.data.quality.shots import groups_of
from omada_jax.decision import Answers, Decision
from omada_jax.decision.request import asked_of, make_request
from omada_jax.errors import UserError
from omada_jax.evaluation.grouped_rows import count_groups
from omada_jax.storage import files

_logger = logging.getLogger(__name__)


def recalibrate(
    model: epath.PathLike,
    source: str,
    out: epath.PathLike,
    asked: Mapping[str, Any],
    data_keys: Mapping[str, Any] = {},
) -> tuple[Decision, Answers]:
    """`asked` is for `make_request`. If it names no promise, the model's own are made anew.

    `data_keys` are further keys of a config's `data` section, such as those for groups.
    """
    writing.check_export(target := files.absolute(out))
    classifier = open_classifier(model)
    names, former = classifier.class_names, classifier.decision
    if former and not set(asked) - {"risk", "calibrator"}:
        asked = {**asked_of(former), **asked}
    request = make_request(names, **asked)
    # Shots are searched for where a new run would: in photos for a backbone.
    keys = {"find_shots": classifier.has_backbone, **data_keys, "source": source}
    given = load_labelled(keys, classifier.preprocessing, names)

    if not len(rows := typical_rows(given, unseen_rows([(classifier, given)], source))):
        raise UserError(
            f"None of the new images in {source} was drawn at random and labelled by a person, so "
            "no promise can rest on them. Label a random sample."
        )
    soft = None if given.soft_labels is None else given.soft_labels[rows]
    groups = None if (every := groups_of([given])) is None else every[rows]
    is_ungrouped = given.groups is None and count_groups(groups, len(rows)) == len(rows)
    if is_ungrouped and former and any(promise.rows_in_groups for promise in former.promises):
        _logger.warning(
            "This model's earlier images came in groups, and these are given none. If several show "
            "one object, the promises will be too hopeful: add --group-folders, --group-pattern "
            "or --group-column."
        )
    images, labels = given.images.select(rows), given.labels[rows]
    answers = classifier.fit_decision(images, labels, request, soft, groups)
    writing.export(classifier, target)
    assert classifier.decision
    for warning in classifier.decision.warnings:
        _logger.warning("%s", warning)
    return classifier.decision, answers
