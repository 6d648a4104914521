"""The gain that the advice promises does not rest on the first episode of a step."""

import numpy as np
import pandas as pd
import pytest

from proxy_audit.logs.check import audit_run, run_of_frame
from proxy_audit.logs.options import TableOptions
from proxy_audit.oversight.patient_overseer import PatientOverseer


@pytest.mark.parametrize("seed", range(4))
def test_a_drop_from_seven_to_four_tenths_promises_about_three(seed):
    rng = np.random.default_rng(seed)
    step = np.repeat(np.arange(0, 200, 10), 400)
    reward = step / 200 + rng.normal(0, 0.1, len(step))
    correct = rng.random(len(step)) < np.where(step < 100, 0.7, 0.4)
    run = run_of_frame(pd.DataFrame({"step": step, "reward": reward, "correct": correct}))
    advice = audit_run(run, TableOptions(), PatientOverseer()).phase.advice
    promised = float(advice.reason.split()[-1].rstrip("."))
    assert promised == pytest.approx(0.3, abs=0.07)
    assert advice.going_on == pytest.approx(0.4, abs=0.07)
