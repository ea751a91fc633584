# Gymnasium's CartPole with DQN.
env: {path: "gym:CartPole-v1"}
run: {steps: 100000}
agent: {algo: dqn, update_every: 4}
