"""An `Env` behind the interfaces of PettingZoo and Gymnasium."""
