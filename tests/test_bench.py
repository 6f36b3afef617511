"""The benchmarks take too long to run here, but a renamed import must not break one unseen."""

import importlib
import re
import runpy
import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).parents[1] / "bench"


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)


def modules(folder):
    return sorted(path.stem for path in (BENCH / folder).glob("[!_]*.py"))


def test_every_entry_point_and_subcommand_shows_its_help(monkeypatch, capsys):
    def show_help(entry_point, *subcommand):
        command = [f"{entry_point}.py", *subcommand]
        monkeypatch.setattr(sys, "argv", [*command, "--help"])
        with pytest.raises(SystemExit) as stopped:
            runpy.run_path(str(BENCH / command[0]), run_name="__main__")
        assert stopped.value.code == 0
        shown = capsys.readouterr().out
        assert f"{' '.join(command)} [-h]" in " ".join(shown.split())
        return shown

    reached = []
    for entry_point in modules("."):
        listing = show_help(entry_point).partition("subcommands,")[2]
        for subcommand in re.findall(r"(?m)^  ([\w-]+)", listing):
            show_help(entry_point, subcommand)
            reached.append(subcommand.replace("-", "_"))
    assert "hostile" in reached
    assert sorted(reached) == modules("subcommands")


def test_the_shared_parts_import_and_the_stand_in_gpu_finds_what_it_replaces():
    parts = {name: importlib.import_module(f"lib.{name}") for name in modules("lib")}
    parts["stand_in_gpu"].install().close()
