"""This script runs an MLflow server for a team, on PostgreSQL and with served artifacts.

Ctrl-C stops it.

python mlflow/team_server.py FOLDER
"""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from urllib.parse import quote

import click


def postgres_programs() -> Path:
    """Return the folder of PostgreSQL's programs, which Debian leaves off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), reverse=True)
    found = shutil.which("pg_ctl") or next(iter(debian), None)
    if found is None:
        raise click.ClickException("PostgreSQL is not installed. Install it, or pass --database.")
    return Path(found).resolve().parent


@contextmanager
def own_database(folder: Path) -> Iterator[str]:
    """Run a PostgreSQL server with its data under `folder`, and yield its URI.

    The server listens only on a socket inside its data folder, which nobody else can enter.
    """
    if os.name != "posix":
        raise click.ClickException("On Windows, pass an existing PostgreSQL as --database.")
    programs = postgres_programs()
    data = folder / "postgres"
    user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.

    def run(program: str, *arguments: str) -> None:
        command = [str(programs / program), "-D", str(data), *arguments]
        done = subprocess.run(command, user=user, cwd="/", capture_output=True, text=True)
        if done.returncode:
            raise click.ClickException(f"{program} failed: {done.stderr}See {data / 'log'}.")

    if not (data / "PG_VERSION").exists():
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        if user:
            shutil.chown(data, user)
        run("initdb", "--username=mlflow", "--auth=trust", "--encoding=UTF8")
        with (data / "postgresql.conf").open("a") as settings:
            settings.write("listen_addresses = ''\nunix_socket_directories = '.'\n")
    run("pg_ctl", "start", "--wait", "--log", str(data / "log"))
    try:
        yield f"postgresql+psycopg2://mlflow@/postgres?host={quote(str(data))}"
    finally:
        run("pg_ctl", "stop", "--mode=fast")


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("folder", type=click.Path(path_type=Path, resolve_path=True))
@click.option("--database", envvar="MLFLOW_BACKEND_STORE_URI", help="An existing PostgreSQL's URI.")
@click.argument("options", nargs=-1)
def serve(folder: Path, database: str | None, options: tuple[str, ...]) -> None:
    """Run an MLflow server that keeps its data in FOLDER.

    OPTIONS go to `mlflow server`, as in --port 5000.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    store = nullcontext(database) if database else own_database(folder)
    with store as uri:
        artifacts = ["--artifacts-destination", (folder / "artifacts").as_uri()]
        environment = dict(os.environ)
        environment.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        environment["MLFLOW_BACKEND_STORE_URI"] = uri
        environment["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "mlflow", "server", *artifacts, *options],
            env=environment,
            start_new_session=True,
        ) as server:
            try:
                sys.exit(server.wait())
            except KeyboardInterrupt:
                if os.name == "posix":  # On Windows the console passes Ctrl-C on by itself.
                    os.killpg(server.pid, signal.SIGTERM)
                server.wait()


if __name__ == "__main__":
    serve()
