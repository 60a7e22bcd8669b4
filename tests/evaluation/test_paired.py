import math

import numpy as np
import pytest

from omada_jax.evaluation.paired import paired


def test_it_is_mcnemars_exact_test_and_a_group_has_one_vote():
    first, second = np.repeat([[0, 1, 1], [1, 0, 1]], [10, 2, 50], axis=1).astype(bool)
    found = paired(first, second)
    assert found.p_value == pytest.approx(2 * sum(math.comb(12, k) for k in range(3)) / 2**12)
    assert (len(found.fixed), len(found.broken), found.verdict) == (10, 2, "better")
    assert paired(second, first).verdict == "worse"
    assert paired(first, second, np.arange(62) // 5).verdict == "no clear difference"
    assert paired(first, first).p_value == 1
