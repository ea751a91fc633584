# Gymnasium's CartPole with DQN.
env: {path: "gym:CartPole-v1", num_envs: 8}
run: {steps: 100000}
agent: {algo: dqn, update_every: 8}
