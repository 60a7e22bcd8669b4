"""scikit-learn's 8×8 digits. About a minute on two CPU cores, and it works offline.

python -m omada_jax.main --config=configs/digits.py
"""

from ml_collections import ConfigDict

from omada_jax.config import small_config


def get_config(choices: str = "") -> ConfigDict:
    config = small_config(choices, source="digits")
    config.augment.update(pad=1, flip=False)
    config.generator.update(
        steps=1000, latent_size=16, channels=16, multipliers=(1, 2), base_size=4, patch=1, hidden=64
    )
    if not config.generator.adversarial:
        config.generator.update(channels=32, multipliers=(1,), patch=2)
        config.attack.set_size = 10_000
    return config
