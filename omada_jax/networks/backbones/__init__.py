"""Pretrained backbones. A new kind is a network here and an entry in `families.py`.

A network maps normalised images to features. It names its `blocks`, which are entries of its
parameters, and gives the sizes of the `groups` that its features consist of.
"""

from omada_jax.networks.backbones.backbone import Backbone
from omada_jax.networks.backbones.loading import load_backbone

__all__ = ["Backbone", "load_backbone"]
