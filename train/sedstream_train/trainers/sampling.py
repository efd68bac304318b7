"""The schedule of scheduled sampling (Drossos et al. 2019, section 2.3)."""

import math

from sedstream_train.settings import Sampling


def truth_chance(settings: Sampling, *, epochs: float, progress: float) -> float:
    """Equation 6: the chance that a frame reads the truth in place of the model's own prediction.

    `epochs` is the paper's i / N_b. `progress`, the share of the budget spent, stands in for it
    when no `gamma` is set.
    """
    if settings.gamma:
        beta = -settings.gamma * epochs
    else:
        beta = -math.log(2 / settings.p_min - 1) * progress / settings.settle
    return min(settings.p_max, 1 - min(1 - settings.p_min, 2 / (1 + math.exp(beta)) - 1))
