"""What every phase runs on: devices, hosts and the training loop."""

import os

# JAX would take three quarters of a GPU as it starts, and a second run there would fail.
if not {"XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"} & set(os.environ):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
