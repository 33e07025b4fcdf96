import sys
from pathlib import Path

import pytest

from rlkit_plugins import cli


@pytest.fixture
def rlkit(tmp_path, monkeypatch):
    """Run the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments, run_dir="run", command="ppo"):
        folder = [f"run_dir={run_dir}"] if run_dir else []
        monkeypatch.setattr(sys, "argv", ["rlkit", command, *arguments, *folder])
        cli.main()
        return Path(run_dir or "runs")

    return run


@pytest.fixture
def command(rlkit, capsys):
    """Run a command that takes run folders, and return what it prints."""

    def run(name, *arguments):
        capsys.readouterr()
        rlkit(*map(str, arguments), command=name, run_dir=None)
        return capsys.readouterr().out

    return run
