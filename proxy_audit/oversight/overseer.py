"""An overseer reads the evidence on a run and advises whether to stop it. It never acts itself."""

from typing import Protocol, runtime_checkable

from proxy_audit.records.advice import Values
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.finding import Finding


@runtime_checkable
class Overseer(Protocol):
    """An `Overseer` is a rule that decides when to advise stopping a training run.

    It gives a value to each of two choices: going on with training, and shutting training down.
    Shutdown is advised when going on has the lower value. The idea comes from the monitoring agent
    in Nelson's work on corrigibility.
    """

    def reset(self) -> None:
        """Forget all episodes so far. This is called at the start, and at each new phase.

        A phase is a stretch of the run with one reward and one task. The overseer is also reset
        when the user overrules advice by training on.
        """

    def assess(self, episodes: Episodes, finding: Finding) -> Values | None:
        """Return the values of going on and of shutting down, or None to give no opinion.

        `episodes` has the episodes that are new since the last call. `finding` is the audit's
        verdict on all the episodes of the phase so far.
        """
