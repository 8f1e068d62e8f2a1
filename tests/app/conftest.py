import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest


class Project:
    """A folder in which the installed command runs as a process of its own."""

    def __init__(self, path):
        self.path, self.started = path, []

    def start(self, *words, program="ucde", **environment):
        process = subprocess.Popen(
            [Path(sys.executable).with_name(program), *words],
            cwd=self.path,
            env={key: value for key, value in (os.environ | environment).items() if value is not None},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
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


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
