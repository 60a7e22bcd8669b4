import pytest

import omada_jax
from omada_jax.bundle.portable import jax_option
from tests.support import photo_config, write_photos


@pytest.fixture(scope="session")
def shipped(tmp_path_factory):
    """A folder with a run on photos, its full and slim bundles, and photos that it has not seen."""
    folder = tmp_path_factory.mktemp("shipped")
    write_photos(folder / "photos", each=40)
    write_photos(folder / "new", each=40, seed=1)
    config = photo_config(
        source=folder / "photos", decision__target_error=0.2, data__find_shots=False
    )
    with jax_option("jax_disable_most_optimizations", True):
        run = omada_jax.train(config, folder / "run")
        omada_jax.export(run, folder / "full")
        omada_jax.export(folder / "full", folder / "slim", slim=True)
    return folder
