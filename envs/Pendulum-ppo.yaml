# Gymnasium's Pendulum with PPO, which needs wide exploration to find the swing. DDPG, TD3 and SAC need no preset.
env: {path: "gym:Pendulum-v1", num_envs: 8}
run: {steps: 100000}
agent: {algo: ppo, gamma: 0.95, gae_lambda: 0.9, rollout_size: 2048, epochs: 10, initial_deviation: 0.8}
