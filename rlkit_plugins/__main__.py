"""``python -m rlkit_plugins`` is the ``rlkit`` command."""

from rlkit_plugins.cli import main

if __name__ == "__main__":
    main()
