"""`make mutate` is too slow for the suite, but a rule that has lost its code is quick to find."""

from tests.simulation.rules import RULES, is_stale


def test_every_rule_points_at_its_code_and_its_test():
    assert [rule.says for rule in RULES if is_stale(rule)] == []
