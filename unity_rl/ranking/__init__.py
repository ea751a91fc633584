"""Rates policies against each other, and turns them into levels of difficulty."""
