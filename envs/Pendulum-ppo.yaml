# Gymnasium's Pendulum with PPO. DDPG, TD3 and SAC need no preset.
env: {path: "gym:Pendulum-v1"}
run: {steps: 100000}
agent: {algo: ppo, gamma: 0.9, gae_lambda: 0.95, rollout_size: 1024, epochs: 10, entropy_bonus: 0}
