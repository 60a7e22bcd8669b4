"""Ways to fit the classifier. A new one is a file here and a case in `learner_for`."""

from omada_jax.methods import fits_head
from omada_jax.runs.learners.distilling import DistillingLearner
from omada_jax.runs.learners.head_first import HeadFirstLearner
from omada_jax.runs.learners.kernel_head import KernelHeadLearner
from omada_jax.runs.learners.learner import Learner
from omada_jax.runs.learners.training_loop import LoopLearner
from omada_jax.settings import Settings


def learner_for(settings: Settings) -> Learner:
    if settings.model.tune_blocks and settings.tuning.head_epochs and not settings.model.init_from:
        return HeadFirstLearner()
    if settings.ensemble.kind == "distilled":
        return DistillingLearner()
    return KernelHeadLearner() if fits_head(settings) else LoopLearner()
