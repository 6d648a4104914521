# This file audits an rl-zoo3 run, and needs no Python code of your own:
#   python -m rl_zoo3.train --algo ppo --env CartPole-v1 --conf-file callbacks/zoo.yml
CartPole-v1:
  policy: MlpPolicy
  n_envs: 16
  n_timesteps: !!float 1e5
  n_steps: 128
  batch_size: 512
  normalize: true
  # RecordTrueReward goes inside the shaping wrapper, so that it records the task's own reward.
  env_wrapper:
    - proxy_audit.RecordTrueReward
    - gymnasium.wrappers.ClipReward:
        min_reward: -1.0
        max_reward: 0.5
  # With no run_dir, each run and each tuning trial gets its own folder under runs_folder.
  callback:
    - proxy_audit.AuditCallback:
        alpha: 1e-2
        on_advice: rollback
        runs_folder: audits
