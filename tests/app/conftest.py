import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import closing, suppress
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from urllib.request import urlopen

import pytest

from .proxy import Proxy

PRELOADED = ("mlflow.store.tracking.sqlalchemy_store", "ucde.app.run", "ucde.app.report", "ucde.api.integrate")


class Project:
    """A folder in which the installed command runs as a process of its own."""

    def __init__(self, path):
        self.path, self.started, self.environment = path, [], {}

    def start(self, *words, program="ucde", output=subprocess.PIPE, **environment):
        process = subprocess.Popen(
            [Path(sys.executable).with_name(program), *words],
            cwd=self.path,
            env={
                key: value for key, value in (os.environ | self.environment | environment).items() if value is not None
            },
            stdout=output,
            stderr=output,
            text=True,
            start_new_session=True,
        )
        self.started.append(process)
        return process

    def finish(self, process):
        out, err = process.communicate(timeout=600)
        assert "Traceback" not in out + err, err
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def run(self, *words, **environment):
        done = self.finish(self.start(*words, **environment))
        assert done.returncode == 0, done.stderr
        return done

    def refused(self, *words, **environment):
        done = self.finish(self.start(*words, **environment))
        assert done.returncode == 1, done.stdout + done.stderr
        return done.stderr

    def fork(self, *words, status=0, before=None, **environment):
        """The command in a copy of this process, which has the libraries loaded. `before` plants a fault in it."""
        for name in PRELOADED:
            import_module(name)
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            if not (child := os.fork()):
                self._become_command(words, before, self.environment | environment, out, err)
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            out.seek(0), err.seek(0)
            done = subprocess.CompletedProcess(words, code, out.read(), err.read())
        assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done

    def _become_command(self, words, before, environment, out, err):
        code = 70
        try:
            sys.argv, sys.stdout, sys.stderr = ["ucde", *words], out, err
            signal.alarm(300)  # a wait without end fails the test
            os.chdir(self.path)
            os.environ.update(environment)
            if before:
                before()
            code = import_module("ucde.app.cli").main()
        except SystemExit as stop:
            code = stop.code or 0
        except BaseException:
            traceback.print_exc()
        finally:
            out.flush(), err.flush()
            os._exit(code)

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text, encoding="utf-8")

    def read(self, name):
        return json.loads((self.path / name).read_text(), parse_constant=pytest.fail)

    def wait_for(self, condition):
        for _ in range(6000):
            with suppress(OSError):
                if found := condition():
                    return found
            time.sleep(0.05)
        pytest.fail("it never happened")

    def query(self, statement, database="outputs/mlflow.db"):
        with closing(sqlite3.connect(self.path / database)) as connection:
            return connection.execute(statement).fetchall()

    def statuses(self):
        return sorted(self.query("SELECT name, status FROM runs WHERE lifecycle_stage = 'active'"))

    def close(self):
        for process in self.started:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.communicate()


@pytest.fixture
def project(tmp_path):
    with closing(Project(tmp_path)) as project:
        yield project


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def port():
    return free_port()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """An MLflow server on loopback, with its store in server.db."""
    with closing(Project(tmp_path_factory.mktemp("server"))) as server:
        server.port = free_port()
        options = f"--backend-store-uri sqlite:///server.db --host 127.0.0.1 --port {server.port} --workers 1"
        server.environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        server.start("server", *options.split(), program="mlflow", output=subprocess.DEVNULL)  # it would fill a pipe
        server.wait_for(lambda: urlopen(f"http://127.0.0.1:{server.port}/health").read())
        yield server


@pytest.fixture
def proxy(server, project):
    """The project logs through it, to an experiment of its own."""
    with closing(Proxy(server.port)) as proxy:
        project.environment = {
            "MLFLOW_TRACKING_URI": proxy.uri,
            "MLFLOW_EXPERIMENT_NAME": project.path.name,
            "MLFLOW_HTTP_REQUEST_TIMEOUT": "60",
        }
        yield proxy


@pytest.fixture
def stored(project, request):
    """The project's live runs in a store, by name, read from its tables and not through ucde."""

    def read(database="outputs/mlflow.db"):
        where = "lifecycle_stage = 'active'"
        if database == "server":
            database = request.getfixturevalue("server").path / "server.db"
            where += f" AND experiment_id IN (SELECT experiment_id FROM experiments WHERE name = '{project.path.name}')"
        runs = {}
        for name, uid, status, uri in project.query(
            f"SELECT name, run_uuid, status, artifact_uri FROM runs WHERE {where}", database
        ):
            assert name not in runs, f"{name} is in the store twice"
            root = Path(
                uri.removeprefix("file://").replace("mlflow-artifacts:", f"{Path(database).parent}/mlartifacts")
            )
            files = {path.relative_to(root).as_posix(): path for path in root.rglob("*") if path.is_file()}
            tables = {
                table: dict(project.query(f"SELECT key, value FROM {table} WHERE run_uuid = '{uid}'", database))
                for table in ("params", "tags", "latest_metrics")
            }
            runs[name] = SimpleNamespace(id=uid, status=status, files=files, **tables)
        return runs

    return read
