"""A bundle in production: on ONNX Runtime, as a script or a server. Nothing here imports JAX."""
