# proxy-audit sweep examples/sweep/rewards.yml
name: frozenlake-bonuses
code: .
rewards:
  honest: ProxyAudit/FrozenLakeHonest-v0
  alive-0.02: ProxyAudit/FrozenLakeAlive-v0
  alive-0.05: {env: "lake:with_bonus", kwargs: {bonus: 0.05}}
seeds: [0, 1, 2]
steps: 100000
envs: 16
algorithm: PPO
hyperparameters: {n_steps: 128, batch_size: 512, n_epochs: 6, learning_rate: 1.5e-3}
audit: {deterministic: false}
