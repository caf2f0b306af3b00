import numpy as np
import pytest
from scipy import stats

import satseg


def test_the_interval_is_scipys_percentile_bootstrap():
    random = np.random.default_rng(0)
    shared, false, missed = random.gamma(2, 50, (3, 30))
    areas = np.column_stack([shared, shared + false, shared + missed])
    score = satseg.Score(["a"], {str(n): own[None] for n, own in enumerate(areas)})
    expected = stats.bootstrap(
        (shared, shared + false + missed),
        lambda top, bottom, axis: top.sum(axis) / bottom.sum(axis),
        paired=True,
        method="percentile",
        rng=random,
    )
    assert (
        score.interval("a")
        == score.interval()
        == pytest.approx(expected.confidence_interval, abs=0.005)
    )


def test_a_class_of_one_scene_has_no_interval_and_an_absent_one_is_named():
    areas = {"x": [[1, 2, 2], [1, 1, 2], [0, 5, 0]], "y": [[3, 3, 4], [0, 9, 0], [0, 0, 0]]}
    score = satseg.Score(["both", "one", "none"], {i: np.array(own) for i, own in areas.items()})
    assert score.interval("both") == pytest.approx((1 / 3, 3 / 4))
    assert score.interval("one") is score.interval("none") is None
    assert str(score).endswith("cannot be scored, as this ground has none: none")
