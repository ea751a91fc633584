# Gymnasium's CartPole with PPO.
env: {path: "gym:CartPole-v1", num_envs: 8}
run: {steps: 100000}
agent: {algo: ppo}
