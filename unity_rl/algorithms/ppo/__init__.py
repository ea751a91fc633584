"""PPO and MAPPO."""
