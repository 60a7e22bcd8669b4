"""Which keys to lower when a phase does not fit a device's memory."""

import contextlib
from collections.abc import Iterator

from omada_jax.errors import UserError, is_out_of_memory

KEYS_FOR_MEMORY = {
    "generator": "generator.batch_size or generator.channels",
    "teacher": "train.batch_size, evaluation.batch_size, model.width or data.image_size",
    "set": "attack.samples_per_path, generator.hidden or evaluation.batch_size",
    "classifier": "train.batch_size, evaluation.batch_size, ensemble.size, model.width or "
    "data.image_size",
    "evaluation": "evaluation.batch_size",
}


@contextlib.contextmanager
def explained(phase: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(
            f"The {phase} ran out of device memory. Lower {KEYS_FOR_MEMORY[phase]}; or use more "
            "devices or precision=bfloat16, or end other programs on the device. A key outside "
            "evaluation.* needs a new workdir."
        ) from error
