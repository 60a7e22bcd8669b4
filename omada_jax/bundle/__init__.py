"""Bundles: folders that predict without the run, in this package or in any ONNX runtime."""

from omada_jax.bundle.reading import Bundle, load_bundle, open_classifier
from omada_jax.bundle.writing import export

__all__ = ["Bundle", "export", "load_bundle", "open_classifier"]
