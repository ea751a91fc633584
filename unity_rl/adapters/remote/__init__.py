"""Players hosted in Ray actors. Ray is imported only once it is asked for."""
