"""`make demo`: 100 of scikit-learn's 8×8 digits to train on, and 287 labelled ones to validate on.

omada compare --config=few_digits:std_aug=true --methods std_aug+augment.warp=0.4,omada_plus
"""

from ml_collections import ConfigDict

from omada_jax.config import load_config


def get_config(choices: str = "") -> ConfigDict:
    config = load_config(f"digits:{choices}")
    config.data.train_examples = 100
    config.runtime.judge = ""  # The demo downloads nothing.
    # On the validation images, the baseline does no better with half or twice this decay.
    config.train.update(epochs=200, validate_every=50, checkpoint="last", weight_decay=0.02)
    if config.method == "omada_plus":
        # At 8×8 the usual warp wipes out strokes, and teachers mislabel decoded images.
        config.generator.warp = 0.4
        config.attack.update(warp=0.4, images="decoded", teachers=0)
    return config
