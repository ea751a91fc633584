"""Learned rewards. They add to the scene's, and an algorithm's update knows nothing of them."""
