"""A Collector's episodes, its `start` and `stop`, and the recent return in a progress bar."""

import json
import multiprocessing
import os
import re
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import shmreplay as sr
from shmreplay._collect.infos import BatchedInfos
from shmreplay._collect.progress import showing
from shmreplay._collect.reports import MAX_REPORTS, Reports

from ..envs import Counter
from ..processes import PATIENCE, START_METHODS
from ..support import exists, run_script, wait_until
from .clocks import WAYS, Clock, answering
from .filling import fail_at_ten, fill


def paced(make, **options):
    """Its workers stop after about 300 steps, since nothing is sampled."""
    buffer = make(1000, obs=sr.Field(1), limit=sr.RateLimit(1, tolerance=300), **options)
    buffer.add([0], 0, [0], 0, False)
    buffer.sample(1)
    return buffer


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_each_episode_is_reported_once(make, way):
    buffer, episodes = paced(make), []

    def heard_from_all():
        episodes.extend(collector.episodes())
        if len({episode.env for episode in episodes}) == 6:
            return True
        buffer.sample(16, timeout=PATIENCE)
        return False

    with sr.Collector(buffer, workers=2, num_envs=3, seed=0, **way) as collector:
        wait_until(heard_from_all)
    episodes += collector.episodes()
    assert collector.episodes() == []
    assert len(episodes) == collector.result().episodes == buffer.stats().episodes
    assert {episode.env for episode in episodes} == set(range(6))
    for episode in episodes:
        n = episode.length
        assert episode == sr.EpisodeReport(
            episode.env, 11 * n * (n + 1) / 2, n, n % 2 == 0, {"cost": n / 2}
        )


@pytest.mark.parametrize("method", START_METHODS)
def test_start_and_stop_leave_only_the_reports(make, method):
    buffer = make(obs=sr.Field(1))
    collector = sr.Collector(buffer, Counter, 1, start_method=method)
    assert collector.episodes() == []
    assert collector.start() is collector
    try:
        own = collector._crew.job.reports._buffer.name
        assert exists(own)
        wait_until(lambda: collector.result().episodes)
    finally:
        collector.stop()
    collector.stop()
    assert not exists(own)
    assert not multiprocessing.active_children()
    assert collector.episodes()[0] == sr.EpisodeReport(0, 3.0, 3, True, {})
    with pytest.raises(RuntimeError, match="runs once"):
        collector.start()


def test_stop_raises_a_workers_error_and_keeps_the_reports(make):
    buffer = make(obs=sr.Field(1))
    collector = sr.Collector(buffer, Counter(on_step=fail_at_ten), 1).start()
    with pytest.raises(sr.WorkerError):
        buffer.sample(1, min_size=100, timeout=PATIENCE)
    with pytest.raises(sr.WorkerError):
        collector.stop()
    assert [episode.length for episode in collector.episodes()] == [3, 3, 3]


def test_a_collector_that_is_never_stopped_leaves_nothing():
    code = """
        import json, multiprocessing, psutil
        buffer = sr.ReplayBuffer.for_env("CartPole-v1", 100)
        collector = sr.Collector(buffer, "CartPole-v1", 1).start()
        buffer.sample(1, timeout=60)
        names = buffer.name, collector._crew.job.reports._buffer.name
        paths = [str(sr._os.host.folder / name) for name in names]
        [worker] = multiprocessing.active_children()
        print(json.dumps([worker.pid, *filter(os.path.exists, paths)]))
    """
    worker, *paths = json.loads(run_script(code))
    assert len(paths) == 2
    assert not psutil.pid_exists(worker)
    assert not any(map(os.path.exists, paths))


def test_workers_never_wait_for_a_reader(make):
    options = {"num_envs": 64, "vector_policy": answering, "env_kwargs": {"lengths": (1,)}}
    with sr.Collector(make(obs=sr.Field(1)), Clock, 1, **options) as collector:
        wait_until(lambda: collector.result().episodes > MAX_REPORTS)
    assert len(collector.episodes()) == MAX_REPORTS


@pytest.fixture
def reports():
    reports = Reports()
    yield reports
    reports.close()


def test_past_the_limit_the_oldest_are_dropped(reports):
    for numbers in np.arange(MAX_REPORTS + 2000).reshape(-1, 1000):
        reports.send(numbers, numbers, numbers, numbers < 0, [{}] * 1000)
    assert [report.env for report in reports.take()] == list(range(2000, MAX_REPORTS + 2000))


def test_a_report_keeps_the_numeric_scalars_that_fit(reports):
    kept = {"won": np.True_, "lives": np.int8(3), "größe": np.array(0.5), "far": -np.inf}
    others = {"name": "x", "pose": np.zeros(2), "more": {"a": 1}, "none": None, 7: 1}
    many = {f"number {i}": i for i in range(500)}
    reports.send([0, 1], [0, 0], [1, 1], [True, True], [others | kept, many])
    few, most = (report.info for report in reports.take())
    assert few == kept
    assert list(map(type, few.values())) == [bool, int, float, float]
    assert len(most) > 50
    assert list(most.items()) == list(many.items())[: len(most)]


def test_a_long_info_is_encoded_in_one_pass(reports, monkeypatch):
    info, encoded, dumps = {f"n{i}": i for i in range(2000)}, [], json.dumps
    monkeypatch.setattr(json, "dumps", lambda x, **how: encoded.append(len(x)) or dumps(x, **how))
    reports.send([0], [0], [1], [True], [info])
    assert 0 < sum(encoded) <= 2 * len(info)


@pytest.mark.parametrize("spare", [0, -1])
def test_an_info_may_take_exactly_its_room(reports, spare):
    info = {"a": 1, "b" * (1000 - len('{"a":1,"":2}') - spare): 2, "c": 3}
    reports.send([0], [0], [1], [True], [info])
    assert list(reports.take()[0].info.values()) == [1, 2][: 2 + spare]


def test_a_native_info_may_hold_what_belongs_to_no_environment():
    info = {"cost": np.arange(3), "gravity": np.zeros(2), 7: np.arange(3), "version": "1"}
    assert BatchedInfos(3).row(info, 2) == {"cost": 2}


def test_fill_shows_the_return(make, capfd):
    fill(make(obs=sr.Field(1)), Counter(length=7), workers=1, progress=True)
    assert "recent return 7]" in capfd.readouterr().err


def test_the_shown_return_forgets_early_episodes(capsys):
    totals = {"transitions": 0, "episodes": 0, "total_return": 0.0}
    with showing("fill", None, True, SimpleNamespace(total=totals.get)) as show:
        show()
        for episode_return in [1000] * 300 + [2] * 50 + [4] * 50:
            totals["episodes"] += 1
            totals["total_return"] += episode_return
            show()
    assert re.findall(r"recent return (\w+)", capsys.readouterr().err)[-1] == "3"
