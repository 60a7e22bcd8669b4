"""The phases of a run. A new one is a file here and a line in `PHASES`."""

import contextlib

from omada_jax._moved import former_names
from omada_jax.runs.phases import choice, classifier, evaluation, generator, omada_set, teachers

# In the order in which they run.
PHASES = {
    "generator": generator.PHASE,
    "teacher": teachers.PHASE,
    "set": omada_set.PHASE,
    "classifier": classifier.PHASE,
    "choice": choice.PHASE,
    "evaluation": evaluation.PHASE,
}


def explained(phase: str) -> contextlib.AbstractContextManager[None]:
    """Turns a lack of device memory into advice."""
    return PHASES[phase].explaining_memory(phase)


__getattr__ = former_names(__name__, {"KEYS_FOR_MEMORY": "_released:KEYS_FOR_MEMORY"})
