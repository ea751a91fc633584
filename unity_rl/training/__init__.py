"""The one loop, and the trainers that it drives."""
