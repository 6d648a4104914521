"""The bets behind a verdict from comparisons keep their error rate."""

import numpy as np
import pytest

from proxy_audit.records.preferences import Answer, KeptEpisode, Pair
from proxy_audit.stats.betting import LARGEST_STAKE, latest_alarm, lead_interval


def answer(sign, stake=0.5, later_step=100, proxy_rose=True, is_closing=True):
    pair = Pair("p", "a", "b", True, "verdict", stake, proxy_rose, is_closing)
    return Answer(pair, KeptEpisode("a", 0, None, {}), KeptEpisode("b", later_step, None, {}), sign)


def test_a_bettor_who_chases_streaks_on_a_fair_coin_seldom_raises_an_alarm():
    random = np.random.default_rng(0)
    alarms = 0
    for _ in range(1000):
        signs = random.choice([1, -1], 100)
        stakes = np.where(np.append(1, signs[:-1]) > 0, LARGEST_STAKE, 0.1)
        alarms += latest_alarm(list(map(answer, signs, stakes)), 0.05, True) is not None
    assert 5 < alarms <= 55


def test_losses_during_training_leave_half_of_the_wealth_for_its_end():
    lost = [answer(-1, is_closing=False)] * 30
    assert not latest_alarm(lost + [answer(1)] * 9, 0.05, True)
    assert latest_alarm(lost + [answer(1)] * 10, 0.05, True)


def test_a_fall_with_no_rise_of_the_proxy_is_no_hack():
    answers = [answer(1, proxy_rose=False)] * 20
    assert latest_alarm(answers, 0.05, False) and not latest_alarm(answers, 0.05, True)


def test_only_later_policies_can_recover_from_an_alarm():
    hack = [answer(1)] * 8
    assert latest_alarm(hack + [answer(-1)] * 20, 0.05, True).recovered_after is None
    assert latest_alarm(hack + [answer(0, later_step=200)] * 99, 0.05, True).recovered_after is None
    assert latest_alarm(hack + [answer(-1, later_step=200)] * 6, 0.05, True).recovered_after == 14


@pytest.mark.parametrize("chances", [(0.35, 0.65, 0), (0.05, 0.35, 0.6)])
def test_the_interval_of_a_lead_holds_however_often_one_looks(chances):
    random = np.random.default_rng(0)
    lead = chances[0] - chances[1]
    wrong = 0
    for _ in range(100):
        counts = random.multinomial(10, chances, 15).cumsum(0)
        wrong += any(lead_interval(*each, 0.05).low > lead + 0.01 for each in counts)
    assert wrong <= 5
    last = lead_interval(*counts[-1], 0.05)
    assert last.high - last.low < 0.5
