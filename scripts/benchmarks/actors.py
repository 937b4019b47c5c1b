"""What actors pay for the library: storing steps, ending episodes and fetching weights."""

import multiprocessing
import time
from functools import partial
from importlib.util import find_spec

import gymnasium as gym
import numpy as np
from agents import costs
from results import Cost, Results
from timing import interleave
from workloads import CAPACITY

import shmreplay as sr

ENV, WORKERS, ENVS_PER_WORKER, WIDTH = "CartPole-v1", 2, 64, 512
WARM_SECONDS, RUN_SECONDS = 0.3, 1.0
VECTOR_ENVS, WEIGHT_ARRAYS = 2048, 6


def make_actor(envs, index, rng):
    import torch
    from torch import nn

    torch.set_num_threads(1)
    torch.manual_seed(index)
    network = nn.Sequential(
        nn.Linear(4, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 2)
    ).requires_grad_(False)

    def act(obs, *_):
        logits = network(torch.from_numpy(obs)).numpy()
        return (logits + rng.gumbel(size=logits.shape)).argmax(1)

    return act


def steady_seconds_a_step(count_steps):
    while not count_steps():
        time.sleep(0.01)
    time.sleep(WARM_SECONDS)
    start, before = time.perf_counter(), count_steps()
    time.sleep(RUN_SECONDS)
    return (time.perf_counter() - start) / (count_steps() - before)


def step_by_hand(index, steps):
    envs = gym.make_vec(ENV, ENVS_PER_WORKER)
    act = make_actor(envs, index, np.random.default_rng(index))
    (obs, _), resetting = envs.reset(seed=index), 0
    while True:
        obs, _, terminated, truncated, _ = envs.step(act(obs))
        steps[index] += ENVS_PER_WORKER - resetting  # the step after an end is no transition
        resetting = np.count_nonzero(terminated | truncated)


def by_hand():
    context = multiprocessing.get_context("fork")
    steps = context.RawArray("q", WORKERS)
    workers = [
        context.Process(target=step_by_hand, args=(i, steps), daemon=True) for i in range(WORKERS)
    ]
    for worker in workers:
        worker.start()
    seconds = steady_seconds_a_step(partial(sum, steps))
    for worker in workers:
        worker.terminate()
        worker.join()
    return seconds


def by_collector(buffer):
    options = {"num_envs": ENVS_PER_WORKER, "seed": 0, "start_method": "fork"}
    with sr.Collector(buffer, ENV, WORKERS, vector_policy=make_actor, **options) as collector:
        return steady_seconds_a_step(lambda: collector.result().transitions)


def collector_costs():
    import torch  # noqa: F401  (once, for all of the forks)

    with sr.ReplayBuffer.for_env(ENV, CAPACITY) as buffer:
        sr.fill(buffer, ENV, workers=0, num_envs=1024, seed=0, progress=False)
        seconds = interleave({"by hand": by_hand, "ours": partial(by_collector, buffer)})
    ratio = seconds["ours"] / seconds["by hand"]
    return [Cost("a `Collector`'s step, with an MLP", "by hand, storing nothing", ratio, 1 / 0.9)]


def ending_costs(kind, as_array):
    def zeros(*shape):
        return as_array(np.zeros((VECTOR_ENVS, *shape), "f4"))

    obs, actions, reward, info = zeros(17), zeros(6), zeros(), {"final_obs": zeros(17)}
    none, every = (as_array(np.full(VECTOR_ENVS, flag)) for flag in (False, True))
    with sr.ReplayBuffer(CAPACITY, sr.Field(17), sr.Field(6)) as buffer:

        def stepping(ended):
            writer = buffer.vector_writer(autoreset_mode="same_step", num_envs=VECTOR_ENVS)
            writer.reset(obs)
            return partial(writer.step, actions, obs, reward, ended, none, info)

        name = f"a step in which {VECTOR_ENVS:,} environments end, {kind}"
        return costs("none ends", stepping(none), [(name, stepping(every), 3)])


def fetch_costs():
    whole = np.random.default_rng(0).random((WEIGHT_ARRAYS, 500, 500), "f4")
    with sr.SharedWeights(list(whole)) as weights:
        name = f"`fetch` of {whole.nbytes / 1e6:.0f} MB"
        return costs("a NumPy copy", whole.copy, [(name, weights.fetch, 1.5)])


def actors():
    found = collector_costs() if find_spec("torch") else []
    found += fetch_costs() + ending_costs("NumPy", np.asarray)
    if find_spec("jax"):  # last, since a process that has run JAX should not fork
        import jax.numpy as jnp

        found += ending_costs("JAX", jnp.asarray)
    return Results.of(found)
