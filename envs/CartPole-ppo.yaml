# Gymnasium's CartPole with PPO.
env: {path: "gym:CartPole-v1"}
run: {steps: 100000, target_return: 500}
agent: {algo: ppo}
