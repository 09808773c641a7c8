"""Short versions of the runs in bench/accuracy/learned_ranges.py."""

import math

import pytest

from tests.papers import range_studies

pytestmark = pytest.mark.full


def degrees(model):
    return math.degrees(model.ranges["rotation"])


def test_augerino_widens_its_range_until_the_classes_meet():
    assert 36 < degrees(range_studies.augerino(4, ["rotation"], 10, epochs=100)) < 48


def test_lila_learns_a_wide_range_only_on_rotated_digits():
    upright, rotated = (degrees(range_studies.lila(limit, 400, 35)) for limit in (0, 180))
    assert upright < 20 and rotated > 45
