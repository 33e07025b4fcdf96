"""Hydra configs, one folder for each recipe."""
