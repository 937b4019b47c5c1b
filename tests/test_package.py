"""The package as a whole: its layers, its names and its types."""

import inspect
import pickle
import pickletools
import re
import shutil
import subprocess
import sys
import typing

import pytest

import shmreplay as sr
from shmreplay._read import options

from .support import ROOT, run_script
from .systems import skip_if_it_cannot_grow

C_LAYERS = ["binding", "ops", "sync", "frames", "index", "segment", "random", "os"]


def test_c_includes_point_down():
    def layer(path):
        return C_LAYERS.index(re.match(r"\w+", str(path))[0])

    sources = ROOT / "shmreplay/csrc"
    for path in sources.rglob("*.[ch]"):
        own = path.relative_to(sources)
        for included in re.findall(r'#include "(.*)"', path.read_text("utf-8")):
            assert layer(included) >= layer(own), f"{own} includes {included}"


def test_only_the_systems_own_files_ask_which_it_is():
    asking = r"sys\.platform|os\.name|_WIN32|__APPLE__|__linux__|\bfcntl\b|/proc/|pthread_"
    for path in (ROOT / "shmreplay").rglob("*"):
        if path.suffix in (".py", ".c", ".h") and {"_os", "os"}.isdisjoint(path.parts):
            assert not re.search(asking, path.read_text("utf-8")), path


def test_nothing_imports_a_test_module():
    """It searches the text, so as to see the code that tests hand to other processes too."""
    module = r"\b(test_\w+|\w+_checks)\b"
    importing = rf"\bfrom [\w.]*{module} import|\bimport (\([\w,\s]*|[\w., ]*){module}"
    for path in [*(ROOT / "tests").rglob("*.py"), *(ROOT / "scripts").rglob("*.py")]:
        assert not re.search(importing, path.read_text("utf-8")), path


def test_pickles_name_only_the_public_module(make):
    buffer = make(priority=sr.Rank())
    values = [buffer.options, buffer.fields, buffer.stats(), buffer.get([]), sr.FormatError()]
    texts = {str(text) for _, text, _ in pickletools.genops(pickle.dumps(values))}
    assert {text for text in texts if "shmreplay" in text} == {"shmreplay"}
    assert typing.get_type_hints(sr.Options)["limit"] == sr.RateLimit | None


def test_an_unbuilt_checkout_says_how_to_build_it(tmp_path):
    ignored = shutil.ignore_patterns("*.so", "*.pyd", "csrc")
    shutil.copytree(ROOT / "shmreplay", tmp_path / "shmreplay", ignore=ignored)
    command = [sys.executable, "-c", "import shmreplay"]
    error = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    assert re.match(r"ImportError: .*not been built.*pip install", error.splitlines()[-1])


@pytest.mark.parametrize(
    ("method", "typed", "others"),
    [
        ("sample", options.SampleOptions, {"copy"}),
        ("sample_bootstrap", options.BootstrapOptions, {"copy"}),
        ("sample_windows", options.WindowOptions, set()),
        ("get", options.GetOptions, set()),
        ("get_windows", options.GetWindowOptions, set()),
        ("sample_episodes", options.EpisodeOptions, set()),
    ],
)
def test_the_typed_options_are_those_of_the_code(method, typed, others):
    parameters = inspect.signature(getattr(sr.ReplayBuffer, method)).parameters.values()
    keywords = {each.name for each in parameters if each.kind == each.KEYWORD_ONLY}
    assert keywords == typed.__optional_keys__ | others


@pytest.mark.extras
def test_a_misspelt_option_is_a_type_error(tmp_path):
    mypy = pytest.importorskip("mypy.api")
    code = """
import shmreplay as sr
from shmreplay.integrations.ray import ShardedBuffer
def learn(buffer: sr.ReplayBuffer) -> tuple[sr.TransitionBatch, sr.BatchView]:
    buffer.sample(1, n_steps=3)
    buffer.sample_bootstrap(1, 2, gamma="high")
    return buffer.sample(1, n_step=3, gamma=0.9), buffer.sample(1, copy=False)
def read(dataset: sr.Dataset, mix: sr.Mix, shards: ShardedBuffer, source: sr.Source) -> None:
    dataset.sample_windows(1, 2, n_step=3)
    mix.get([0], offsets=[1])
    shards.sample_episodes(1, padding="none")
    source.get_windows([0], 2, stride=2)
    sr.ReplayBuffer.attach("").dataset(newest=1)
    for source in (dataset, mix, shards, sr.ReplayBuffer.attach("")):
        source.sample(1, offsets={"action": range(4)})
def collect(collector: sr.Collector) -> str:
    sr.Colector
    return collector.result()
"""
    config = tmp_path / "mypy.ini"  # the large libraries would take most of the time
    config.write_text("[mypy]\n[mypy-ray.*,torch.*,jax.*,gymnasium.*]\nfollow_imports = skip")
    flags = ["--follow-imports=silent", f"--config-file={config}", f"--cache-dir={tmp_path}"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MYPYPATH", str(ROOT))
        report = mypy.run([*flags, "-c", code])[0]
    lines = set(map(int, re.findall(r":(\d+): error", report)))
    assert lines == {5, 6, 9, 10, 11, 12, 13, 17, 18}


def test_every_public_name_is_there_however_it_is_first_reached():
    code = """
        import pickle
        from shmreplay._collect.reports import EpisodeReport
        assert EpisodeReport.__module__ == "shmreplay" and set(sr.__all__) <= set(dir(sr))
        assert pickle.loads(b"cshmreplay\\nFillResult\\n.") is sr.FillResult
        assert pickle.loads(b"cshmreplay._dataset\\nDataset\\n.") is sr.Dataset
        assert not hasattr(sr, "Colector")
        from shmreplay import *
        print({globals()[name].__module__ for name in sr.__all__})
    """
    assert run_script(code) == "{'shmreplay'}"


def test_the_package_leaves_out_what_adding_and_sampling_do_not_need():
    late = {"cloudpickle", "shmreplay._collect", "shmreplay._read.dataset", "concurrent.futures"}
    assert run_script(f"print({late} & sys.modules.keys())") == "set()"


@pytest.mark.parametrize("in_file", [False, True])
def test_adding_and_sampling_import_nothing(make, in_file):
    """An import could find its lock held by a thread that a fork has left behind."""
    frames = sr.Field((256, 256), "u1")
    buffer = make(2000, frames, frames=sr.SharedFrames(), priority=sr.Rank(), in_file=in_file)
    skip_if_it_cannot_grow(buffer)
    code = f"""
        buffer = sr.ReplayBuffer.attach({"path" if in_file else "name"}={buffer.name!r})
        modules, size = set(sys.modules), buffer.nbytes
        while buffer.nbytes == size:
            obs = np.random.randint(256, size=(2, 256, 256), dtype="u1")
            buffer.add(obs[0], 0, obs[1], 0, True)
        buffer.update_priorities(buffer.sample(2, n_step=2, gamma=0.9).key, [1, 2])
        buffer.sample_windows(2, 2), buffer.sample_episode()
        print(sys.modules.keys() - modules)
    """
    assert run_script(code) == "set()"
