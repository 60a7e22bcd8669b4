"""`python -m omada_jax.main --config=...`, the same as `omada train`."""

import sys

from omada_jax.commands import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
