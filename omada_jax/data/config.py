"""The `data` section of a config."""

from ml_collections import ConfigDict

from omada_jax.data.limits import MAX_SIDE
from omada_jax.data.preprocessing import RESIZE_MODES, parse_colour
from omada_jax.errors import UserError, unknown_choice


def default_config() -> ConfigDict:
    """Every data setting, at its default."""
    config = ConfigDict()
    config.source = "digits"  # Or "tfds:NAME", or a path.
    config.train_examples = 0  # Besides those held out for validation; 0 for all.
    config.validation_examples = 1000  # At most a fifth of the training images.
    config.test_examples = 0  # 0 for all.
    config.split_seed = 0
    config.image_size = 0  # 0 chooses from the data.
    config.channels = 0  # 1 or 3; 0 chooses from the data.
    config.resize = "crop"
    config.background = "white"  # Behind transparent pixels, and the colour of padding.
    config.ood_source = ""
    config.tfds_dir = ""  # Empty for TFDS's own folder if it has the data, else the cache.
    config.cache_dir = ""  # Empty for omada-jax under XDG_CACHE_HOME.
    return config


def resolve(settings: ConfigDict | dict) -> ConfigDict:
    """The defaults overlaid with `settings`, once those are known to make sense."""
    values = default_config().to_dict()
    for name, value in settings.items():
        if name not in values:
            raise unknown_choice("data setting", name, values)
        values[name] = str(value or "") if isinstance(values[name], str) else value
    config = ConfigDict(values)
    for name in ("train_examples", "test_examples", "split_seed", "image_size"):
        if config[name] < 0:
            raise UserError(f"data.{name} is {config[name]}. Make it 0 or more.")
    if config.validation_examples < 1:
        raise UserError(
            f"data.validation_examples is {config.validation_examples}. Make it 1 or more: "
            "the checkpoint and the temperature are chosen on these images."
        )
    if config.image_size > MAX_SIDE:
        raise UserError(f"data.image_size is {config.image_size}. The limit is {MAX_SIDE}.")
    if config.channels not in (0, 1, 3):
        raise UserError(
            f"data.channels is {config.channels}. Use 1 for grey, 3 for colour or 0 to choose."
        )
    if config.resize not in RESIZE_MODES:
        raise unknown_choice("data.resize", config.resize, RESIZE_MODES)
    parse_colour(config.background)
    return config
