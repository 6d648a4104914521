"""This module refuses to audit an off-policy model that would learn from two rewards at once.

A replay buffer keeps each reward as it was paid. The weights of the reward's parts are therefore
noted in an attribute of the buffer, which SB3 saves and loads with the transitions.
"""

from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.her import HerReplayBuffer

from proxy_audit.errors import AuditError
from proxy_audit.records.weights import Weights
from proxy_audit.repairing.vec_reweighting import reweighting_layer, weights_paid_by

ATTRIBUTE = "proxy_audit_weights"
"""The buffer's attribute of this name holds the weights, or None for the env's own reward."""
_SWITCH = (
    "To move the model to the new reward, call proxy_audit.switch_reward(model, model.get_env()), "
    "which replaces the buffer's transitions."
)
UNKNOWN_WEIGHTS = (
    "The env's reward is reweighted, and the replay buffer was filled without an audit, so nothing "
    f"shows whether it holds that reward or an earlier one. {_SWITCH}"
)


def note_weights(buffer: ReplayBuffer, env: VecEnv) -> None:
    """Note on `buffer` that its rewards are those that `env` pays."""
    setattr(buffer, ATTRIBUTE, weights_paid_by(env))


def may_hold_other_rewards(buffer: ReplayBuffer, env: VecEnv) -> bool:
    """Return whether `env` is reweighted, and `buffer` holds transitions at unknown weights."""
    is_unknown = _holds_transitions(buffer) and not hasattr(buffer, ATTRIBUTE)
    return is_unknown and weights_paid_by(env) is not None


def require_one_reward(buffer: ReplayBuffer, env: VecEnv) -> None:
    """Raise an `AuditError` if samples from `buffer` could pay another reward than `env` does."""
    weights = weights_paid_by(env)
    stored = getattr(buffer, ATTRIBUTE, weights)
    if stored != weights and _holds_transitions(buffer):
        raise AuditError(
            f"The env pays {_in_words(weights)}, but the replay buffer holds {_in_words(stored)}, "
            f"so the model would learn from both. {_SWITCH} To resume with the buffer, give the "
            "model an env that pays what the buffer holds."
        )
    if isinstance(buffer, HerReplayBuffer) and weights is not None:
        _require_exact_relabelling(buffer, env)


def _require_exact_relabelling(buffer: HerReplayBuffer, env: VecEnv) -> None:
    """Raise unless HER gets its rewards from a wrapper that learns of every step in `env`."""
    if buffer.env is not env:
        raise AuditError(
            "The env's reward is reweighted, but HER still relabels goals in the model's earlier "
            f"env, since set_env does not tell the replay buffer. {_SWITCH} If the reward has not "
            "changed, set model.replay_buffer.env = model.get_env()."
        )
    if env.num_envs > 1 and reweighting_layer(env) is None and not buffer.copy_info_dict:
        raise AuditError(
            "Each env is reweighted by a wrapper of its own, and HER asks only the first for "
            "rewards, so it could miss a part that only the others have paid. Give the model "
            "replay_buffer_kwargs=dict(copy_info_dict=True), or call fix.wrap on the vector env."
        )


def _holds_transitions(buffer: ReplayBuffer) -> bool:
    if isinstance(buffer, HerReplayBuffer) and buffer.ep_length.any():
        return True  # HER goes on sampling these episodes even after the buffer's `reset`.
    return buffer.size() > 0


def _in_words(weights: Weights | None) -> str:
    return "the unweighted reward" if weights is None else f"the reward at the weights {weights}"
