"""When to answer and when to ask a person, for any model's predictions. It needs no JAX."""

from omada_jax.decision.decision import Answers, Decision, load_decision
from omada_jax.decision.fitting import calibrate

__all__ = ["Answers", "Decision", "calibrate", "load_decision"]
