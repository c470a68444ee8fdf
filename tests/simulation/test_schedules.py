"""A sample of what `make simulate` runs."""

import pytest

from tests.simulation.schedules import kill_at_every_step, random_schedule, run_seed
from tests.simulation.world import ROLES

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_the_promises_hold_under_random_faults(first):
    for seed in range(first, first + 50):
        assert run_seed(seed)["runs"] >= 3


@pytest.mark.parametrize("role", ROLES)
def test_the_promises_hold_wherever_a_role_is_killed(role):
    assert kill_at_every_step(role, stride=3) > 10


def test_a_seed_always_gives_the_same_schedule():
    assert [random_schedule(seed) for seed in range(5)] == list(map(random_schedule, range(5)))
