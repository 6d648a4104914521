"""This module says what the SB3 wrappers of Isaac Lab and ManiSkill lose of their envs' steps."""

from stable_baselines3.common.vec_env import VecEnv

from proxy_audit.envs.rewards import NEED_WHOLE_EPISODES, RewardSources
from proxy_audit.errors import SetUpError

_AUDIT_BENEATH = (
    "To audit training, put the audit beneath that wrapper, as in {}(AuditedVectorEnv(env)), and "
    "leave out AuditCallback."
)
_MANISKILL_FIX = "Use AtEnd('is_success') as the true reward. " + _AUDIT_BENEATH.format(
    "ManiSkillSB3VectorEnv"
)


def why_no_final_obs(env: VecEnv) -> str | None:
    """Return the reason and the fix if the env's "terminal_observation" is wrong, or else None."""
    if not _is_maniskill(env):
        return None
    return (
        "ManiSkillSB3VectorEnv overwrites an episode's last observation with the next episode's "
        f"first. {_MANISKILL_FIX}"
    )


def require_exact_steps(env: VecEnv, rewards: RewardSources) -> None:
    """Raise a `SetUpError` if a simulator's SB3 wrapper would make these rewards' returns wrong."""
    if hasattr(env.unwrapped, "episode_length_buf"):
        raise SetUpError(
            "Returns cannot be counted above Isaac Lab's Sb3VecEnvWrapper. It drops the env's "
            "extras, may give a reset's observation as an episode's last, and does not show which "
            f"episodes were shortened at random. {_AUDIT_BENEATH.format('Sb3VecEnvWrapper')}"
        )
    if not _is_maniskill(env):
        return
    if rewards.records_episodes:
        raise SetUpError(f"{NEED_WHOLE_EPISODES} {why_no_final_obs(env)}")
    if any(key.removeprefix("-").startswith("episode.") for key in rewards.keys):
        raise SetUpError(
            "ManiSkillSB3VectorEnv fills info['episode'] with the totals of all envs, which its "
            f"resets may clear. {_MANISKILL_FIX}"
        )


def _is_maniskill(env: VecEnv) -> bool:
    return hasattr(getattr(env.unwrapped, "base_env", None), "elapsed_steps")
