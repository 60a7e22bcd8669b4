import logging
import os
import sys

import pytest

os.environ["JAX_PLATFORMS"] = os.environ.get("OMADA_TEST_PLATFORM", "cpu")
# Test programs are tiny, so compiling them takes far longer than running them.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ["NO_GCE_CHECK"] = "true"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Downloaded weights stay in the user's cache, unlike what the tests compute.
_USERS_CACHE = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
os.environ.setdefault("HF_HOME", os.path.join(_USERS_CACHE, "huggingface"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps decoded images and compiled programs out of the user's own cache."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    # Tests build the same small programs many times, also in child processes.
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path_factory.mktemp("compiled"))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"
    if jax := sys.modules.get("jax"):
        jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


@pytest.fixture(autouse=True)
def default_logging():
    """Commands take over the package's logger; give it back, so that `caplog` sees it."""
    yield
    logger = logging.getLogger("omada_jax")
    logger.handlers.clear()
    logger.propagate = True


def pytest_collection_modifyitems(items):
    """Whole runs take longest, so they start first and the other tests fill in around them."""
    items.sort(key=lambda item: item.path.parent.name not in ("runs", "own"))
