"""A config on which every phase takes a moment."""

from omada_jax.config import small_config


def get_config(choices=""):
    config = small_config(choices, source="digits")
    config.data.update(train_examples=96, validation_examples=50, test_examples=53)
    config.precision = "float32"
    config.model.width = 2
    config.ensemble.update(size=2, passes=3)
    config.train.update(epochs=3, batch_size=16)
    config.augment.pad = 1
    config.generator.update(
        steps=8, batch_size=16, latent_size=4, channels=2, base_size=4, patch=1, hidden=8
    )
    config.attack.update(steps=20, step_size=0.1, samples_per_path=1, set_size=0)
    config.evaluation.update(batch_size=32, bootstrap=0)
    config.runtime.judge = ""
    return config
