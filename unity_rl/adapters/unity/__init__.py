"""Unity builds and the Editor: launch, transport and codecs."""
