"""Configs: their keys, the choices after the colon, and the checks made before any work."""

from omada_jax.config.choices import Choices, parse_choices
from omada_jax.config.defaults import default_config
from omada_jax.config.loading import load_config
from omada_jax.config.recipes import paper_config, photo_config, small_config

__all__ = [
    "Choices",
    "default_config",
    "load_config",
    "paper_config",
    "parse_choices",
    "photo_config",
    "small_config",
]
