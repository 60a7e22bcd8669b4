import numpy as np
import pytest
from PIL import Image

from omada_jax import data
from omada_jax.config import default_config


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def configure(tmp_path):
    """Makes a data config whose cache is this test's own."""

    def configure(source, **settings):
        config = default_config().data
        config.update({"source": str(source), "cache_dir": str(tmp_path / ".cache"), **settings})
        return config

    return configure


@pytest.fixture
def load(configure):
    return lambda source, **settings: data.load(configure(source, **settings))


@pytest.fixture
def write_images(tmp_path, rng):
    """Writes noise images into folders under `tmp_path`; returns their pixels by name."""

    def write_images(*folders, count=5, shape=(8, 8, 3)):
        written = {}
        for folder in folders:
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                name = f"{folder}/{number:03}.png"
                written[name] = rng.integers(0, 256, shape, np.uint8)
                Image.fromarray(written[name]).save(tmp_path / name)
        return written

    return write_images
