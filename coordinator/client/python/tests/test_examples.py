import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import CHECKOUT, PATIENCE

import nereus

PROJECT = CHECKOUT / "examples/repair/project"


def test_the_agent_loop_mends_its_project(client: nereus.Client, tmp_path: Path) -> None:
    project = shutil.copytree(PROJECT, tmp_path / "project")
    (project / "conftest.py").write_text("import os; os.utime('ranges.py', (0, 0))")  # as if all edits came within one second
    before = {snapshot.id for snapshot in client.snapshots()}
    command = [sys.executable, str(PROJECT.with_name("repair.py")), "1", str(project), "ranges.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=3 * PATIENCE)
    assert done.stderr == "2 failing; after each edit: [1, 1, 3]\n1 failing; after each edit: [2, 0, 2]\n"
    assert done.stdout == (PROJECT / "ranges.py").read_text().replace("end + start", "end - start").replace("start > end", "start < end")
    assert {snapshot.id for snapshot in client.snapshots()} == before


def test_the_snippets_of_the_manual(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]) -> None:
    """They run in order, as one program, and print what their comments with an arrow say."""
    program = "\n".join(re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/python.md").read_text(), re.DOTALL))
    shutil.copytree(PROJECT, tmp_path / "repo")
    shutil.copytree(CHECKOUT / "examples/grading/root", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    exec(compile(program, "docs/python.md", "exec"), {})
    assert capsys.readouterr().out.splitlines() == re.findall("# → (.*)", program)


def test_the_snippet_of_the_readme(monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]) -> None:
    (program,) = re.findall(r"```python\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL)
    monkeypatch.chdir(CHECKOUT)
    exec(program + "with forks: print('2 failed' in result.stdout, result.verdict, forks[7].run('ls *.py').stdout.split())", {})
    assert capsys.readouterr().out == "True exited 1 ['ranges.py', 'test_ranges.py']\n"
