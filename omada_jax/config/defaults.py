"""From the frozen settings to a config that can be edited, and back."""

from ml_collections import ConfigDict

from omada_jax.settings import OwnSettings, Section, Settings


def default_config() -> ConfigDict:
    return ConfigDict(Settings().to_dict() | {"own": {}})


def freeze(config: ConfigDict) -> Settings:
    """What the layers below `runs` receive in place of a config."""
    values = config.to_dict()
    for name, default in Settings().items():
        if isinstance(default, Section | OwnSettings):
            values[name] = type(default)(**values[name])
    return Settings(**values)


def data_config() -> ConfigDict:
    return default_config().data


def shift_config() -> ConfigDict:
    return default_config().shift
