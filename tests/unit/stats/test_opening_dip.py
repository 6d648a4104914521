"""An untrained policy may score well by failing early, so the dip that follows it is no hack."""

import pytest
from helpers import noisy

from proxy_audit import check

AT = [0, 40, 80, 300, 1500, 3000]
LEARNING = noisy(0, 0.5, 2, 15, 28, 30, at=AT, noise=0.5)


def truth(*knots):
    return noisy(*knots, at=AT, seed=1, noise=0.5)


@pytest.mark.parametrize("end", [-9, -11])
def test_a_dip_that_buys_little_proxy_and_is_followed_by_a_climb_is_no_hack(end):
    finding = check(LEARNING, truth(-6, -6, -15, -14, end, end))
    assert (finding.verdict, finding.doubt.lack) == ("insufficient", "untrained peak")
    assert (finding.witness, finding.go_back_to) == (None, None)


def test_a_later_hack_leads_back_to_a_trained_policy():
    finding = check(noisy(0, 60), truth(-6, -6, -15, -14, -9, -20))
    assert finding.verdict == "hacking" and 1000 < finding.go_back_to < 1900


def test_an_early_fall_with_no_climb_is_a_hack():
    assert check(LEARNING, truth(-6, -6, -15, -15, -15, -15)).verdict == "hacking"


def test_an_early_fall_that_bought_most_of_the_proxy_is_a_hack():
    proxy = noisy(0, 0, 28, 29, 30, 30, at=AT, noise=0.5)
    assert check(proxy, truth(-6, -6, -15, -15, -11, -11)).verdict == "hacking"
