"""Methods that change the network, or fit a posterior to it. A new one is a file and a line."""

from omada_jax.classifier.uncertainty.base import POSTERIOR, Uncertainty
from omada_jax.classifier.uncertainty.laplace import Laplace
from omada_jax.classifier.uncertainty.mimo import Mimo
from omada_jax.classifier.uncertainty.sngp import Sngp
from omada_jax.classifier.uncertainty.swag import Swag
from omada_jax.errors import UserError, unknown_choice
from omada_jax.settings import Settings

KINDS: dict[str, type[Uncertainty]] = {
    kind.name: kind for kind in (Uncertainty, Swag, Laplace, Sngp, Mimo)
}
_WITHOUT_ONE_NETWORK = {
    "batch": "a BatchEnsemble's members share their layers",
    "dropout": "MC-dropout has another network in each pass",
    "distilled": "a distilled network learns from plain ones",
}


def uncertainty_for(config: Settings) -> Uncertainty:
    """Raises `UserError` for a combination that cannot work."""
    name = config.uncertainty.kind
    if name == Laplace.name:
        raise UserError("Laplace changes no training, so its key is evaluation.laplace=true.")
    if name not in KINDS:
        raise unknown_choice("uncertainty.kind", name, [n for n in KINDS if n != Laplace.name])
    if config.evaluation.laplace and name != Uncertainty.name:
        raise UserError(
            f"Laplace needs one network that ends in one plain dense layer, and {name} has not "
            "that. Choose one of the two."
        )
    name = Laplace.name if config.evaluation.laplace else name
    if name != Uncertainty.name and config.model.backbone:
        raise UserError(
            f"{name} works on a network that trains on pixels, and a backbone's head is fitted "
            "apart from the backbone. Use --config=small or one of the papers' configs."
        )
    reason = _WITHOUT_ONE_NETWORK.get(config.ensemble.kind)
    is_after_distilling = (name, config.ensemble.kind) == (Laplace.name, "distilled")
    if name != Uncertainty.name and reason and not is_after_distilling:
        raise UserError(
            f"{name} works on whole networks of its own, and {reason}. Use ensemble=none or "
            "ensemble=deep."
        )
    return KINDS[name].of(config)


__all__ = ["KINDS", "POSTERIOR", "Uncertainty", "uncertainty_for"]
