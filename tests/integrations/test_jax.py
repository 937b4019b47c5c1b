"""JAX never runs in this process, because its threads would hang the tests that fork."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from ..support import ROOT, run_script

pytestmark = [pytest.mark.extras, pytest.mark.skipif(not find_spec("jax"), reason="needs jax")]
ON_TWO_CPUS = os.environ | {
    "JAX_PLATFORMS": "cpu",
    "XLA_FLAGS": "--xla_force_host_platform_device_count=2",
}


def test_the_checks_that_run_jax():
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "tests/integrations/jax_checks.py",
    ]
    done = subprocess.run(command, cwd=ROOT, env=ON_TWO_CPUS, capture_output=True, text=True)
    if done.returncode:
        pytest.fail(done.stdout + done.stderr, pytrace=False)


def test_importing_the_integration_makes_a_batch_a_pytree():
    code = """
        import jax
        batch = sr.TransitionBatch(*np.ones((5, 2)))
        print(len(jax.tree.leaves(batch)))
        import shmreplay.integrations.jax
        print(len(jax.tree.leaves(batch)))
    """
    assert run_script(code, env=ON_TWO_CPUS).split() == ["1", "5"]
