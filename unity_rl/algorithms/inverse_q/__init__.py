"""Inverse Q-learning."""
