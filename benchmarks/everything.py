"""Run every benchmark whose figures the manual gives, one after the other.

Each one's output goes to FOLDER/outputs. A benchmark that has finished there is skipped, and most
of the long ones go on from where they were, so you can interrupt this and call it again.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import click

from benchmarks.support.arguments import benchmark, folder_argument

ROOT = Path(__file__).parent.parent
PAGES = ("comparison.md", "benchmarks.md", "compare.md")
"""The comparison comes first, since other benchmarks read its runs."""


def commands() -> list[str]:
    """Return what follows `python -m benchmarks.` in the manual, so that none is left out."""
    text = "".join((ROOT / "docs" / page).read_text("utf-8") for page in PAGES)
    found = re.findall(r"python -m benchmarks\.(\w+\.[^`\n]+)", text)
    return list(dict.fromkeys(found))


@benchmark(__doc__)
@folder_argument(must_exist=False)
@click.option("--only", default="", help="Run only the commands that contain this text.")
def main(folder: Path, only: str) -> None:
    outputs = folder / "outputs"
    outputs.mkdir(parents=True, exist_ok=True)
    failed = []
    for command in (each for each in commands() if only in each):
        output = outputs / f"{re.sub(r'[^a-z0-9_]+', '-', command)}.txt"
        if output.exists():
            continue
        print(command, flush=True)
        module, *words = (str(folder) if x == "FOLDER" else x for x in shlex.split(command))
        draft = output.with_suffix(".unfinished")
        with draft.open("w") as file:
            program = [sys.executable, "-u", "-m", f"benchmarks.{module}", *words]
            status = subprocess.call(program, cwd=ROOT, stdout=file, stderr=subprocess.STDOUT)
        if status:
            failed.append(str(draft))
        else:
            draft.rename(output)
    if failed:
        raise click.ClickException(f"These failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
