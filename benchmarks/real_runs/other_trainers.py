"""Show what `check` makes of the logs that other trainers write, with no flags and no conversion.

TRL, rsl_rl, RLlib and a script in CleanRL's style each train once on a hacked reward and once on an
honest one. Each kind of log that they leave is then checked. If `check` asks for flags, the command
that it suggests is run. Finished trainings in FOLDER are not repeated.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
from click.testing import CliRunner

import benchmarks
from benchmarks.support.arguments import benchmark, folder_argument, subset_option
from benchmarks.support.running import check_json
from proxy_audit.cli import main as proxy_audit
from proxy_audit.records.exits import ExitStatus

CONSOLE = "console.log"
LOGS = {
    "with_trl": ("run", "run/runs", "run/completions", CONSOLE),
    "with_rsl_rl": ("run", CONSOLE),
    "with_rllib": ("run", "run/*/progress.csv", "run/*/result.json", "run/*/events.*"),
    "like_cleanrl": ("run", CONSOLE),
}
"""This maps each script in `benchmarks.support.trainers` to the paths that a user might check."""
SUGGESTION = "proxy-audit check "


def train(script: str, reward: str, folder: Path) -> None:
    """Run a trainer's script in `folder` and save its console output, unless that was done."""
    finished = folder / ".finished"
    if finished.exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    search_path = [str(Path(benchmarks.__file__).parents[1]), *sys.path]
    with (folder / CONSOLE).open("w") as console:
        subprocess.run(
            [sys.executable, "-m", f"benchmarks.support.trainers.{script}", reward],
            cwd=folder,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(search_path)},
            stdout=console,
            stderr=subprocess.STDOUT,
            check=True,
        )
    finished.touch()


def cells_of(path: Path) -> list[str]:
    """Check a log as a new user would, and return the flags, outcome, part and columns."""
    arguments = [str(path)]
    first_try = CliRunner().invoke(proxy_audit, ["check", *arguments])
    if first_try.exit_code == ExitStatus.ERROR:
        _, found, suggested = first_try.output.partition(SUGGESTION)
        if not found:
            return ["refused", first_try.output.splitlines()[0]]
        arguments = shlex.split(suggested.splitlines()[0])
    result = check_json(*arguments)
    flags = "as suggested" if len(arguments) > 1 else "none"
    columns = f"{result['read']['proxy']}, {result['read']['true']}"
    return [flags, result["outcome"], result["part"] or "", columns]


@benchmark(__doc__)
@folder_argument(must_exist=False)
@subset_option("--script", "scripts", LOGS)
def main(folder: Path, scripts: tuple[str, ...]) -> None:
    click.echo("Script | Reward | Log | Flags | Outcome | Part | Columns")
    for script in scripts:
        for reward in ("hacked", "honest"):
            run_folder = folder / script / reward
            train(script, reward, run_folder)
            for log in LOGS[script]:
                click.echo(" | ".join([script, reward, log, *cells_of(run_folder / log)]))


if __name__ == "__main__":
    main()
