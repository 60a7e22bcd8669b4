"""`python -m omada_jax COMMAND`, the same as `omada COMMAND`."""

import sys

from omada_jax.commands import main

if __name__ == "__main__":
    sys.exit(main())
