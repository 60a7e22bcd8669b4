"""A model's decision and the reference for its familiarity, as a run or a bundle holds them."""

import dataclasses
import hashlib
import logging
import zipfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from etils import epath

from omada_jax.decision import familiarity
from omada_jax.decision.decision import FILE, Decision
from omada_jax.decision.familiarity import Reference
from omada_jax.decision.rule_file import WHO_WRITES
from omada_jax.errors import UserError
from omada_jax.storage import outputs

_logger = logging.getLogger(__name__)


def write(folder: epath.Path, decision: Decision, reference: Reference | None) -> None:
    if reference:
        arrays: dict[str, Any] = reference.to_arrays()
        with outputs.writing(folder / familiarity.FILE) as file:
            np.savez(file, **arrays)
        # The threshold of familiarity means nothing beside any other reference.
        decision = dataclasses.replace(decision, reference_checksum=_checksum(reference))
    outputs.write_text(folder / FILE, decision.to_json())


def read(
    locate: Callable[[str], epath.Path],
    class_names: Sequence[str] | None = None,
    has_reference: bool = True,
    required: bool = True,
) -> tuple[Decision | None, Reference | None]:
    """`locate` gives a file by its name. Damage is only a warning, unless these are `required`."""
    try:
        return _read(locate, class_names, has_reference)
    except UserError as error:
        if required:
            raise
        _logger.warning("%s Until then, the model predicts but cannot decide.", error)
        return None, None


def _read(
    locate: Callable[[str], epath.Path], class_names: Sequence[str] | None, has_reference: bool
) -> tuple[Decision, Reference | None]:
    path, reference = locate(FILE), None
    reference_path = locate(familiarity.FILE) if has_reference else None
    try:
        decision = Decision.from_json(path.read_bytes(), path)
        if class_names and decision.class_names != tuple(class_names):
            raise UserError(f"{path} is for the classes of another model.")
        if reference_path:
            with (path := reference_path).open("rb") as file:
                reference = Reference.from_arrays(np.load(file, allow_pickle=False))
            if decision.reference_checksum not in (None, _checksum(reference)):
                raise UserError(f"{path} and {FILE} were not made for the same model.")
    except UserError as error:
        raise UserError(f"{str(error).removesuffix(WHO_WRITES)} {familiarity.REMEDY}") from error
    except (OSError, ValueError, EOFError, LookupError, TypeError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is missing or damaged. {familiarity.REMEDY}") from error
    return decision, reference


def _checksum(reference: Reference) -> str:
    # So a release that knows no top logit refuses such a reference, and does not misread it.
    arrays = [reference.points, *(reference.top_logit or ())]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
