"""Every config key. The values are the OMADA paper's, with WRN-28-10, where it gives them."""

from ml_collections import ConfigDict

from omada_jax import data, shift


def default_config() -> ConfigDict:
    config = ConfigDict()
    config.method = "omada"
    config.seed = 0
    config.precision = "auto"
    config.data = data.default_config()
    config.shift = shift.default_config()
    config.model = {"net": "wrn", "depth": 0, "width": 0}
    config.ensemble = {
        "kind": "none",
        "size": 5,
        "first_member": 0,
        "dropout_rate": 0.3,
        "passes": 15,
    }
    config.train = {
        "epochs": 200,
        "batch_size": 128,
        "optimiser": "sgd",
        "learning_rate": 0.1,
        "muon_rate": 0.03,
        "momentum": 0.9,
        "nesterov": False,
        "weight_decay": 5e-4,
        "schedule": "step",
        "warmup_epochs": 0.0,
        "milestones": (0.3, 0.6, 0.8),
        "decay": 0.1,
        "checkpoint": "best",
    }
    config.augment = {"standard": False, "pad": 4, "flip": True, "clean_finish": 0.0}
    config.mixup = {"alpha": 0.1}
    config.smoothing = {"epsilon": 0.1}
    config.camixup = {"gate_on": "member"}
    config.recommended = {"cutmix_share": 0.3, "noise_share": 0.03}
    config.generator = {
        "seed": 0,
        "steps": 100_000,
        "batch_size": 64,
        "latent_size": 128,
        "channels": 64,
        "multipliers": (4,),
        "base_size": 4,
        "patch": 1,
        "hidden": 512,
        "discriminator_steps": 4,
        "learning_rate": 2e-4,
        "discriminator_learning_rate": 2e-4,
        "adam_b1": 0.0,
        "adam_b2": 0.999,
        "ema_decay": 0.9999,
        "classifier_weight": 1.0,
        "reconstruction_weight": 0.0,
        "augment": False,
        "crop": 0,
        "flip": False,
    }
    config.attack = {
        "seed": 0,
        "steps": 1000,
        "step_size": 0.01,
        "boundary_fraction": 0.5,
        "samples_per_path": 4,
        "set_size": 0,
        "images": "decoded",
        "teachers": 0,
    }
    config.evaluation = {"batch_size": 256, "bins": 15, "bootstrap": 200, "target_error": 0.05}
    # These change no result, so they may differ between the starts of one run.
    config.runtime = {"checkpoint_seconds": 120.0, "needs_accelerator": False}
    return config
