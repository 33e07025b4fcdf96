"""Training scripts. Copy one and edit it: they use only public names."""
