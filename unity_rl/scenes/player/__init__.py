"""The stand-in player, which serves a scene over Unity's wire."""
