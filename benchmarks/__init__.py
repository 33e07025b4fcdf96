"""Times rlkit-plugins beside Stable-Baselines3 and stock TorchRL: ``python -m benchmarks``."""
