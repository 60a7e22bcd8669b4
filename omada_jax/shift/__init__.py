"""Evaluation under shift: 15 corruptions at 5 severities, published or computed."""

from omada_jax.shift.corruptions import CORRUPTIONS, corrupt
from omada_jax.shift.evaluation import check_source, default_config, evaluate_shift

__all__ = ["CORRUPTIONS", "check_source", "corrupt", "default_config", "evaluate_shift"]
