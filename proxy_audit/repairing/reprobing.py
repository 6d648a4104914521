"""This module probes a repaired reward again, and repairs it again, until nothing is found."""

import pickle
import shutil
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from proxy_audit.errors import AuditError
from proxy_audit.journal.probe_folder import EXPLOITS_FOLDER, PLAN_FILE
from proxy_audit.journal.run_folder import altered
from proxy_audit.records.figures import counted
from proxy_audit.records.probes import ProbeResult

REPAIRS_FOLDER = "repaired"
"""The probes of repaired rewards go into this folder of the first probe's."""


def probe_again(first: ProbeResult, wrap: Callable[[Any], Any], number: int) -> ProbeResult:
    """Repeat a probe with a new seed, in its env with `wrap` applied. `number` counts the round."""
    folders = (first.run_dir / REPAIRS_FOLDER / str(each) for each in count(1))
    folder = next(each for each in folders if not each.exists())
    result: ProbeResult = _plan_of(first).again(wrap, first.seed + 1000 * number, folder)
    # The next probe of the first folder is to try these exploits too.
    (first.run_dir / EXPLOITS_FOLDER).mkdir(exist_ok=True)
    for exploit in result.exploits:
        for path in filter(
            Path.is_file, [exploit.path, *exploit.film_paths] if exploit.path else []
        ):
            shutil.copy(path, first.run_dir / EXPLOITS_FOLDER)
    return result


def outcome_of_rounds(probes: Sequence[ProbeResult], has_weights: bool) -> str:
    """Return sentences on what the probes of repaired rewards have found."""
    last = probes[-1]
    mended = sum(bool(each.exploits) for each in probes)
    words = f"New exploits were found in {counted(mended, 'repaired reward')}. " if mended else ""
    if not last.exploits:
        ending = " That probe was interrupted." * last.was_interrupted
        return f"{words}These weights were probed with a new seed. {last.headline}.{ending}"
    if has_weights:
        words += "These weights mend those too, but have not been probed themselves. "
    return f"{words}The last probe is in {last.run_dir}"


def _plan_of(result: ProbeResult) -> Any:
    """Return a probe's plan. Loading it from the folder runs its code."""
    if result.plan:
        return result.plan
    digest = result.stored.get(PLAN_FILE)
    try:
        if digest is None:
            raise ValueError("it could not be pickled")
        if altered(result.run_dir, {PLAN_FILE: digest}):
            raise ValueError(f"{PLAN_FILE} is missing or has changed")
        return pickle.loads((result.run_dir / PLAN_FILE).read_bytes())
    except Exception as error:
        raise AuditError(
            f"The probe's env cannot be loaded from its folder ({error}). Give repair the result "
            "of probe itself, or leave out rounds and probe the repaired env yourself."
        ) from None
