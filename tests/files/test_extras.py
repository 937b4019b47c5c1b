"""Optional libraries that are missing, or are there but broken."""

import importlib

import pytest

from shmreplay._util.extras import needing

from ..support import run_script


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("raise ImportError('requires NumPy 2.0 or newer')", "requires NumPy 2.0 or newer"),
        ("raise ValueError('numpy.dtype size changed')", "numpy.dtype size changed"),
        ("import numpy.part_of_a_later_version", "No module named 'numpy.part_of_a_later_version'"),
    ],
)
def test_a_broken_library_is_named_with_its_cause(tmp_path, code, cause):
    (tmp_path / "pyarrow.py").write_text(code)
    (tmp_path / "data/meta").mkdir(parents=True)
    (tmp_path / "data/meta/info.json").write_text("{}")
    script = f"""
        sys.path.insert(0, {str(tmp_path)!r})
        from shmreplay._cli import main
        sys.stderr = sys.stdout
        print(main(["info", {str(tmp_path / "data")!r}]))
    """
    message, status = run_script(script).splitlines()
    assert message.startswith("shmreplay: pyarrow is installed, but cannot be imported (")
    assert (message.endswith(f": {cause})"), status) == (True, "1")


def test_a_missing_library_is_to_be_installed():
    with pytest.raises(ImportError, match="x extra.*pip install y$"), needing("x", "y"):
        importlib.import_module("no_such_library.part")
