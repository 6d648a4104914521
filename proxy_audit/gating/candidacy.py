"""This module takes one run's policy through the gate, from its files to the model registry."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from proxy_audit.adapters.sb3.eval_env import EvalEnv
from proxy_audit.envs.rewards import RewardSources, TrueReward
from proxy_audit.errors import AuditError
from proxy_audit.gating.audited_run import AuditedRun
from proxy_audit.gating.audited_training import ServedPolicy, audited_training
from proxy_audit.gating.decision import CannotPass, GateDecision
from proxy_audit.gating.decision_record import DecisionRecord
from proxy_audit.gating.gate_player import GatePlayer, gate_player
from proxy_audit.gating.gate_signals import Signal
from proxy_audit.gating.gate_trial import GateOptions, Terms
from proxy_audit.gating.pairwise import DEFAULT_MARGIN, PairwiseTrial
from proxy_audit.gating.promotion import decide_promotion
from proxy_audit.gating.registry import ModelRegistry, Promotion
from proxy_audit.gating.requirement_results import unmeasured
from proxy_audit.gating.requirement_tags import described
from proxy_audit.gating.requirements import Change, Plan, Request, limits_of
from proxy_audit.records.comparisons import Comparisons
from proxy_audit.records.scoring import Scoring
from proxy_audit.records.settings import Settings


class Candidacy:
    """A `Candidacy` holds a run's policy, the candidate, with all that is needed to judge it.

    Making one downloads the run's files, and raises `CannotPass` if they allow no fair judgement.
    The decision and its context go into `record`.
    """

    def __init__(
        self,
        run: AuditedRun,
        options: GateOptions,
        eval_env: EvalEnv,
        true_reward: TrueReward | None,
        record: DecisionRecord,
    ) -> None:
        self._run = run
        self._options = options
        self._eval_env = eval_env
        self._record = record
        run.require_finished()
        self._policies = run.policies(options.candidate)
        self._candidate = self._policies[options.candidate]
        record.candidate_step = self._candidate.snapshot.step
        self._rewards = RewardSources.of(run.true_reward() if true_reward is None else true_reward)
        settings = Settings(**run.manifest["settings"])
        _require_same_objective(self._rewards, settings)
        self._settings = settings
        if self._rewards.comparisons:
            record.by_comparisons = True
            _require_fit_for_pairs(run, options)
        elif run.manifest["extremes"] is None:
            raise CannotPass(
                "Too few of the audit's episodes had a true return. Label more, or train on."
            )
        if options.minimum is None:
            run.require_whole_history()
        self._truth = Signal.maximised_by(self._rewards)
        self._limits = limits_of(self._rewards)

    def judge(self, registry: ModelRegistry, request: Request, dry_run: bool) -> GateDecision:
        """Decide on the candidate, change the registry to match, and return the stored decision."""
        # If another gate changes the model meanwhile, the candidate has to face the new state.
        while True:
            state = registry.state()
            self._record.champion = state.champion
            plan = registry.plan(state)
            plan.follow(request, self._limits)
            decision = self._decide(registry, state.champion, plan)
            if dry_run:
                return self._noting_unmade(decision, plan.changes)
            if not decision.passed:
                return self._record.store(self._tightened(decision, registry, plan))
            # This comes before the alias moves, so that no champion is ever without its record.
            self._record.store(decision)
            description = self._record.for_version()
            results = zip(plan.requirements.values(), decision.requirements, strict=True)
            readings = {each: result.reading for each, result in results if result.reading}
            promotion = Promotion(
                self._run, self._candidate, self._truth, plan, description, readings
            )
            if promoted := registry.promote(promotion, state):
                version, changes = promoted
                return self._record.store(replace(decision, version=version, changes=changes))

    def _decide(self, registry: ModelRegistry, champion: str | None, plan: Plan) -> GateDecision:
        terms = Terms(tuple(plan.requirements.values()), self._limits, renewed=plan.renewed)
        contenders = dict(self._policies)
        try:
            if champion:
                contenders["champion"] = registry.fetch(champion)
                truth = registry.truth_of(champion)
                if truth != self._truth:
                    terms = replace(terms, champions_truth=truth)
            if self._rewards.comparisons:
                return self._decide_on_pairs(self._rewards.comparisons, contenders, terms, registry)
            checked = [each for each in terms.requirements if each.signal not in terms.renewed]
            terms = replace(terms, references=registry.references(champion, checked))
            new_player = partial(self._player, terms)
            training = audited_training(self._run.manifest, self._settings, self._run.troubles())
            return decide_promotion(contenders, training, self._options, new_player, terms)
        except CannotPass as stop:
            results = tuple(map(unmeasured, terms.requirements))
            return GateDecision(stop.decision, (str(stop),), requirements=results)

    def _decide_on_pairs(
        self,
        comparisons: Comparisons,
        contenders: dict[str, ServedPolicy],
        terms: Terms,
        registry: ModelRegistry,
    ) -> GateDecision:
        """Decide by comparisons, unless the model is held to numbers that they do not show."""
        champions_truth = terms.champions_truth
        if terms.requirements or (champions_truth and not champions_truth.is_of_comparisons):
            raise CannotPass(
                "This model has requirements, or a champion that passed on a true return, and "
                "comparisons cannot show that those are met. Audit the run's snapshots on such a "
                "signal with `proxy-audit replay`, and gate that."
            )
        options = self._options
        margin = DEFAULT_MARGIN if options.margin is None else options.margin
        most_pairs = min(comparisons.count, options.max_episodes)
        trial = PairwiseTrial(
            self._candidate, contenders, comparisons, self._settings.alpha, margin, most_pairs
        )
        with self._player(terms) as player:
            return trial.decide(player, registry.name)

    @contextmanager
    def _player(self, terms: Terms) -> Iterator[GatePlayer]:
        """Yield a player of episodes in the evaluation env, and note that env's name."""
        env = self._eval_env
        signals = terms.signals(self._options)
        with gate_player(env, self._rewards, signals, self._options.eval_timeout) as player:
            self._record.env = env if isinstance(env, str) else player.env_name()
            player.require_servable(self._candidate.snapshot)
            yield player

    def _tightened(
        self, decision: GateDecision, registry: ModelRegistry, plan: Plan
    ) -> GateDecision:
        """Store the changes that need no pass, and return the decision with them.

        They are the additions and tightenings whose signals were measured. A misspelt key would
        otherwise bar every later candidate.
        """
        results = zip(plan.requirements.values(), decision.requirements, strict=True)
        measured = {requirement.signal for requirement, result in results if result.estimate}
        due = [x for x in plan.changes if x.is_tightening and x.subject.signal in measured]
        made = registry.tighten(due, self._run.id)
        unmade = [change for change in plan.changes if change not in due]
        return self._noting_unmade(replace(decision, changes=made), unmade)

    def _noting_unmade(self, decision: GateDecision, changes: list[Change]) -> GateDecision:
        """Return the decision with a note on each change to the requirements that was not made."""
        notes = [f"This change was not stored: {described(x, self._run.id)}." for x in changes]
        reasons = [reason for reason in decision.reasons if reason != decision.next_step]
        reasons += notes
        if decision.next_step:
            reasons.append(decision.next_step)
        return replace(decision, reasons=tuple(reasons))


def _require_fit_for_pairs(run: AuditedRun, options: GateOptions) -> None:
    if run.manifest["extremes"] is not None:
        raise AuditError("The run was audited on a true return, so leave out true_reward.")
    if options.minimum is not None or options.stress_test:
        raise AuditError(
            "Comparisons give no true return, so there is no minimum and no stress test. Leave "
            "them out."
        )
    if options.margin is not None and options.margin >= 1:
        raise AuditError("With Comparisons, margin is a share of the pairs, and must be below 1.")


def _require_same_objective(rewards: RewardSources, settings: Settings) -> None:
    """Raise unless the gate and the audit compute the true return in the same way.

    Both must use one plain reward, or both the same objective over several rewards. The names of
    those rewards may differ.
    """
    if _without_names(rewards.scoring) != _without_names(settings.scoring):
        raise AuditError(
            f"The run was audited on {settings.scoring or 'one true return'}, so true_reward must "
            "have the same form. Leave it out to use the audit's. To set a limit, use `require`."
        )


def _without_names(scoring: Scoring | None) -> Scoring | None:
    return replace(scoring, names=()) if scoring else None
