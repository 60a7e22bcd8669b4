import logging
import os

import pytest

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["NO_GCE_CHECK"] = "true"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps decoded images and compiled programs out of the user's own cache."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def default_logging():
    """Commands take over the package's logger; give it back, so that `caplog` sees it."""
    yield
    logger = logging.getLogger("omada_jax")
    logger.handlers.clear()
    logger.propagate = True
