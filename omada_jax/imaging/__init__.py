"""Image operations in JAX that run inside the training step."""
