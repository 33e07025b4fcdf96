from tests.recipes.conftest import command, rlkit

__all__ = ["command", "rlkit"]
