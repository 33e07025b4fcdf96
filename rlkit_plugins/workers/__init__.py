"""Simulators in other processes. Nothing here imports torch, so a worker starts quickly."""
