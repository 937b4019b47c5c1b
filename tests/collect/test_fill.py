import multiprocessing
import os
import subprocess
import sys
import threading

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium import spaces

import shmreplay as sr
from shmreplay import _core

from ..envs import Counter
from ..processes import PATIENCE, START_METHODS, run
from ..support import ROOT, assert_distributed, assert_same, everything, script, wait_until
from ..systems import (
    OWN_TERMINAL,
    die,
    is_alive,
    long_on_windows,
    needs_fork,
    needs_native_linux,
    press_ctrl_c,
    real_pid,
)
from .filling import fail_at_ten, fill, filled


@pytest.mark.parametrize("num_envs", [1, 7])
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "Taxi-v4", "Blackjack-v1"])
def test_fill_adds_exactly_what_is_asked(env, num_envs):
    if env == "Taxi-v4" and env not in gym.registry:
        env = "Taxi-v3"
    _, result = filled(env, 3001, num_envs=num_envs)
    assert result.reached
    assert result.episodes > 0


@pytest.mark.parametrize("num_envs", [1, 16])
def test_every_cartpole_row_is_a_real_step(num_envs):
    rows, result = filled("CartPole-v1", 2000, num_envs=num_envs, max_episode_steps=20)
    env = gym.make("CartPole-v1").unwrapped
    for row in rows:
        env.reset()
        env.state = row.obs.astype(float)
        next_obs, _, terminated, _, _ = env.step(int(row.action))
        np.testing.assert_allclose(row.next_obs, next_obs, atol=1e-5)
        assert (row.terminated, row.reward) == (terminated, 1)
    assert rows.truncated.any()
    assert 8 < result.mean_return < 20


@pytest.mark.parametrize("method", START_METHODS)
@pytest.mark.system
def test_lambdas_and_instances_reach_workers(method):
    for env in (lambda: Counter(4), Counter(4)):
        rows, result = filled(env, 42, start_method=method, num_envs=2)
        assert_same(rows.next_obs, rows.obs + 1)
        assert_same(rows.terminated, rows.next_obs[:, 0] == 4)  # the budget's cut is no end
        assert (result.mean_return, rows.truncated.any()) == (4, False)


class Remade(Counter, gym.utils.EzPickle):
    """Like MuJoCo's and ALE's environments, it pickles as its constructor's arguments."""

    def __init__(self):
        Counter.__init__(self, length=3)
        gym.utils.EzPickle.__init__(self)
        self.serial = os.urandom(8)


@pytest.mark.parametrize("options", [{"workers": 0}, {"start_method": "spawn"}])
def test_changes_to_an_instance_are_kept_or_refused(options):
    env = gym.Wrapper(Remade())
    env.unwrapped.length = 5
    assert filled(env, 40, **options)[1].mean_return == 5
    assert env.unwrapped.steps == 0
    env.unwrapped.simulator = threading.Lock()  # which cannot be copied
    with pytest.raises(ValueError, match="change to its length; pass a factory"):
        filled(env, 40, **options)


def test_the_state_of_an_episode_is_no_change():
    env = Remade()
    env.simulator, env.obs[:], env.last_picture = threading.Lock(), 2, np.ones(3)
    with pytest.warns(UserWarning, match="inside its simulator"):
        assert filled(env, 30, workers=0)[1].mean_return == 3


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("is_factory", [False, True])
def test_max_episode_steps_cannot_be_above_an_environments_own(make, workers, is_factory):
    def limited():
        return gym.Wrapper(gym.wrappers.TimeLimit(Counter(99), 5))

    env, buffer = limited if is_factory else limited(), make(obs=sr.Field(1))
    with pytest.raises(ValueError, match=r"ends episodes at 5; .*make\(.*max_episode_steps=6"):
        fill(buffer, env, workers=workers, max_episode_steps=6)
    assert len(buffer) == 0
    for limit in (4, 5):
        assert filled(env, 20, workers=workers, max_episode_steps=limit)[1].mean_return == limit


def test_max_episode_steps_may_be_above_an_ids_own():
    assert filled("MountainCar-v0", 201, workers=0, max_episode_steps=201)[1].mean_return == -201


def test_an_id_registered_at_run_time_reaches_spawned_workers(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Counter-v0", Counter, disable_env_checker=True)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    rows, _ = filled(spec.id, 20, start_method="spawn", env_kwargs={"start": 50}, workers=1)
    assert rows.obs.min() == 50


def as_set(rows):
    return {row.tobytes() for row in np.column_stack([rows.obs, rows.action])}


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 3}, {"num_envs": 4}])
def test_a_seed_gives_the_same_transitions_and_a_top_up_new_ones(options):
    sets = [as_set(filled("CartPole-v1", 500, seed=seed, **options)[0]) for seed in (1, 1, 2)]
    assert sets[0] == sets[1]
    assert len(sets[0] | sets[2]) == 1000
    with sr.ReplayBuffer.for_env("CartPole-v1", 1000) as buffer:
        counts = [
            fill(buffer, "CartPole-v1", size, **options).transitions for size in (500, 9, None)
        ]
        assert counts == [500, 0, 500]
        assert len(as_set(everything(buffer))) == 1000


def test_the_default_policy_honours_masks_and_reports_its_probabilities():
    env = gym.make("Taxi-v4" if "Taxi-v4" in gym.registry else "Taxi-v3")
    extras = {"log_prob": sr.Field(), "probs": sr.Field(6), "action_mask": sr.Field(6, bool)}
    rows, _ = filled(env, 3000, buffer_options={"extras": extras})
    masks = np.array([env.unwrapped.action_mask(obs) for obs in rows.obs], bool)
    assert_same(rows.action_mask, masks)
    assert masks[np.arange(3000), rows.action].all()
    np.testing.assert_allclose(rows.probs, masks / masks.sum(1, keepdims=True))
    np.testing.assert_allclose(rows.log_prob, -np.log(masks.sum(1)), atol=1e-6)
    assert_distributed(rows.action[(masks == [1, 1, 1, 1, 0, 0]).all(1)], [1, 1, 1, 1])


def test_the_default_policy_is_uniform_over_any_bounded_space():
    space = spaces.Dict(
        a=spaces.Tuple((spaces.Discrete(3, start=2), spaces.MultiBinary(1))),
        b=spaces.MultiDiscrete([2, 4]),
        c=spaces.Box(-1, 4, ()),
        d=spaces.Box(0, 255, (1,), np.uint8),
    )
    options = {"extras": {"log_prob": sr.Field()}}
    rows, _ = filled(Counter(action_space=space), 4000, buffer_options=options)
    assert_distributed(rows.action["a"][0], [0, 0, 1, 1, 1])
    assert_distributed(rows.action["b"][:, 1], [1] * 4)
    assert_distributed(rows.action["c"] + 1, [1] * 5)
    assert_distributed(rows.action["d"], [1] * 256)
    np.testing.assert_allclose(rows.log_prob, -np.log(3 * 2 * 8 * 5 * 256), rtol=1e-6)


def test_a_policy_is_made_for_each_environment():
    def policy(env, index, rng):
        return lambda obs, info: sr.Act(2, owner=index, seen=obs)

    extras = {"owner": sr.Field(), "seen": sr.Field(1)}
    rows, _ = filled(Counter, 60, buffer_options={"extras": extras}, policy=policy, num_envs=3)
    assert np.bincount(rows.owner.astype(int)).tolist() == [10] * 6
    assert_same(rows.seen, rows.obs)


@pytest.mark.parametrize("workers", [0, 2])
def test_mistakes_are_reported_as_such(make, workers):
    buffer = make(obs=sr.Field(1))
    unbounded = Counter(action_space=spaces.Box(-np.inf, np.inf, ()))
    for target, env, size, error, message in [
        (buffer, Counter, 0, ValueError, "size"),
        (buffer, Counter, 101, ValueError, "size"),
        (buffer, 7, None, TypeError, "env"),
        (buffer, "CartPole-v1", None, sr.SchemaError, "for_env"),
        (buffer, unbounded, None, ValueError, "unbounded"),
        (make(obs=sr.Field(1), extras={"x": sr.Field()}), Counter, None, ValueError, "policy"),
    ]:
        with pytest.raises(error, match=message):
            fill(target, env, size, workers=workers)
        assert len(target) == 0


@pytest.mark.parametrize("on_full", ["overwrite", "reject"])
def test_a_buffer_that_cannot_grow_gives_a_warning(make, on_full):
    buffer = make(obs=sr.Field(1), frames=sr.SharedFrames(spare=0.1), on_full=on_full)
    with pytest.warns(UserWarning, match="55 rows"):
        result = fill(buffer, Counter(1))
    assert (result.reached, result.transitions) == (False, buffer.stats().added)


def die_at_ten(step):
    if step == 10:
        die()


@pytest.mark.parametrize("workers", [0, 2])
def test_a_workers_exception_arrives_with_its_traceback(make, workers):
    with pytest.raises(
        sr.WorkerError, match="(?s)in fail_at_ten.*OSError: the simulator fell over"
    ):
        fill(make(obs=sr.Field(1)), Counter(on_step=fail_at_ten), workers=workers)
    assert not multiprocessing.active_children()


@pytest.mark.system
@long_on_windows
def test_killed_workers_are_replaced_a_bounded_number_of_times(make):
    rows, result = filled(Counter(4, on_step=die_at_ten), 60)
    assert result.restarts == 6
    assert_same(rows.terminated, rows.next_obs[:, 0] == 4)
    with pytest.raises(sr.WorkerError, match="died 9 times.*(signal|status) 9"):
        fill(make(1000, sr.Field(1)), Counter(on_step=die_at_ten))


@needs_fork
@pytest.mark.parametrize("on_full", ["overwrite", "reject"], ids=["in blocks", "step by step"])
def test_a_kill_between_counting_and_storing_is_made_good(monkeypatch, on_full):
    stream, calls = _core.Stream, iter(range(1, 999))

    class Doomed:
        """It dies at its tenth write to the buffer that is being filled."""

        def __init__(self, *args, **options):
            self.stream = stream(*args, **options)

        def __getattr__(self, name):
            if name == ("step" if on_full == "reject" else "extend"):
                die_at_ten(next(calls))
            return getattr(self.stream, name)

    monkeypatch.setattr(_core, "Stream", Doomed)
    options = {"buffer_options": {"on_full": on_full}, "start_method": "fork"}  # with the patch
    assert filled(Counter, 25, **options)[1].restarts == 2


@pytest.mark.parametrize("is_killed", [False, True], ids=["Ctrl-C", "killed"])
@pytest.mark.system
def test_no_worker_outlives_its_parent(make, is_killed):
    buffer = make(10**5, sr.Field(1))
    code = f"""
        import multiprocessing
        from tests.envs import Counter
        def policy(env, index, rng):
            os.write(1, b"%d\\n" % os.getpid())
            return lambda obs, info: time.sleep(0.01) or 0
        buffer = sr.ReplayBuffer.attach({buffer.name!r})
        try:
            sr.fill(buffer, Counter, workers=2, policy=policy, progress=False)
        except KeyboardInterrupt:
            print("interrupted", multiprocessing.active_children())
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(script(code), cwd=ROOT, **OWN_TERMINAL, **pipes) as parent:
        workers = [psutil.Process(int(parent.stdout.readline())) for _ in range(2)]
        os.kill(real_pid(parent), 9) if is_killed else press_ctrl_c(parent.pid)
        output = parent.communicate(timeout=PATIENCE)
    assert output == ("" if is_killed else "interrupted []\n", "")
    wait_until(lambda: not any(map(is_alive, workers)))


@pytest.mark.parametrize(
    "draw",
    [lambda env: env.action_space.sample(), lambda env: np.random.randint(3)],  # noqa: NPY002
)
def test_workers_do_not_share_a_generator_with_each_other_or_by_chance(draw):
    def actions():
        def policy(env, index, rng):
            return lambda obs, info: sr.Act(draw(env), owner=index)

        rows, _ = filled(env, 80, buffer_options={"extras": {"owner": sr.Field()}}, policy=policy)
        return [rows.action[rows.owner == owner].tolist() for owner in (0, 1)]

    env = Counter()
    env.action_space.seed(0)
    first, second = actions()
    assert first != second
    assert actions() == [first, second]


@pytest.mark.parametrize("limit", [None, -1])
def test_env_kwargs_mean_the_same_with_more_environments(limit):
    rows, _ = filled("CartPole-v1", 200, num_envs=2, env_kwargs={"max_episode_steps": limit})
    assert not rows.truncated.any()


def test_an_environment_may_start_processes():
    filled(Counter(on_step=lambda _: run(os.getpid)), 4)


def test_fill_inside_a_pause_is_refused(make):
    buffer = make(obs=sr.Field(1))
    with buffer.paused(), pytest.raises(RuntimeError, match="paused"):
        fill(buffer, Counter)


def test_a_factory_that_repeats_an_environment_or_a_policy_that_is_no_factory_is_refused(make):
    buffer, env = make(obs=sr.Field(1)), Counter()
    with pytest.raises(ValueError, match="twice"):
        fill(buffer, lambda: env, num_envs=2)
    with pytest.raises(TypeError, match="factory"):
        fill(buffer, env, policy=lambda obs, info: 0)
    assert len(buffer) == 0


def test_a_missing_main_guard_is_an_error_however_large_the_policy(tmp_path):
    (tmp_path / "unguarded.py").write_text(
        "import shmreplay as sr\n"
        "weights = bytes(10**6)\n"
        "buffer = sr.ReplayBuffer.for_env('CartPole-v1', 9)\n"
        "policy = lambda *_: lambda *_: weights[0]\n"
        "sr.fill(buffer, 'CartPole-v1', workers=1, policy=policy, start_method='spawn')\n"
    )
    done = subprocess.run(
        [sys.executable, "unguarded.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert "WorkerError: worker 0 could not start" in done.stderr


V1_PERIOD = {"cpu/cpu.cfs_period_us": "100000"}


@needs_native_linux("cgroups")
@pytest.mark.parametrize(
    ("own", "files", "workers"),
    [
        ("0::/pod/box", {"pod/cpu.max": "200000 100000", "pod/box/cpu.max": "max 100000"}, 2),
        ("0::/", {"cpu.max": "5000 50000"}, 1),
        ("0::/", {"cpu.max": "900000 100000"}, 4),
        ("4:cpu,cpuacct:/docker/unmounted", {"cpu/cpu.cfs_quota_us": "250000"} | V1_PERIOD, 3),
        ("4:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1"} | V1_PERIOD, 4),
    ],
)
@pytest.mark.system
def test_a_cpu_quota_limits_the_default_workers(monkeypatch, tmp_path, own, files, workers):
    from shmreplay._os.posix import linux

    for path, text in (files | {"cgroup": own}).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text + "\n")
    monkeypatch.setattr("shmreplay._os.posix.cgroups.CGROUPS", tmp_path)
    monkeypatch.setattr("shmreplay._os.posix.cgroups.OWN_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(4)))
    monkeypatch.setattr(linux, "_core_quotas", linux._core_quotas.__wrapped__)
    rows, _ = filled(
        Counter,
        12,
        buffer_options={"extras": {"owner": sr.Field()}},
        policy=lambda env, index, rng: lambda obs, info: sr.Act(0, owner=index),
        workers=None,
    )
    assert len(set(rows.owner)) == workers
