"""The one loop and the public verbs: the only layer that knows all the others."""
