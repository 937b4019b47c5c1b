"""Running the `shmreplay` command in a process of its own."""

import json
import subprocess
import sys

import pytest

from ..processes import PATIENCE
from ..support import ROOT

COMMAND = [sys.executable, "-m", "shmreplay"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def shmreplay(*arguments, status=0, command=COMMAND):
    done = subprocess.run([*command, *map(str, arguments)], timeout=PATIENCE, cwd=ROOT, **PIPES)
    assert done.returncode == status, done.stderr
    return done


def as_json(*arguments, **options):
    return json.loads(shmreplay(*arguments, "--json", **options).stdout, parse_constant=pytest.fail)
