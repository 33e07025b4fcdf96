"""Training scripts. Copy one and edit it: they use only public names."""

import os

# By default torch's idle threads spin for milliseconds, on the cores that an emulator needs next.
# OpenMP reads this once, so it applies only if a recipe is imported before torch is.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
