"""A far writer's two ends, joined by pickles in place of Ray, against a local writer."""

import os
import pickle
from contextlib import suppress

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._read.options import rows_with
from shmreplay._write.writer import Writing

from .. import sized
from ..support import assert_same, everything

pytestmark = pytest.mark.extras
outbox_module = pytest.importorskip("shmreplay.integrations.ray._outbox")
inlet_module = pytest.importorskip("shmreplay.integrations.ray._inlet")


class Link:
    def __init__(self, buffer):
        self.outbox, self.inlet = outbox_module.Outbox(buffer._store.spec), inlet_module.Inlet()
        self.writer, self.number = Writing(buffer._store.spec, self.outbox), 0
        self.inlet.open(buffer.name, 30)

    def carry(self):
        """Each shipment comes twice, as after an answer that was cut off."""
        while shipment := self.outbox.shipment():
            self.number += 1
            for _ in range(2):
                receipt = self.inlet.store(self.number, pickle.loads(pickle.dumps(shipment)))
            assert not receipt.left
            self.outbox.settled(shipment, receipt)


def vector(number):
    return np.full(3, number, "f4")


def picture(number):
    return (np.indices((16, 24, 3)).sum(0) * 4 + number).astype("u1")


def stack(number):
    return np.stack([picture(number + age)[..., 0] for age in range(3)])


def things(number):
    return {"things": np.full((number % 5, 2), number), "camera": picture(number)}


THINGS = {"things": sr.Field((None, 2)), "camera": sr.Field((16, 24, 3), "u1")}
FORMS = {
    "plain": (sr.Field(3), vector, {}),
    "ranks": (sr.Field(3), vector, {"priority": sr.Rank(stride=2), "extras": {"tag": sr.Field()}}),
    "queue": (sr.Field(3), vector, {"priority": sr.Proportional(), "queue": sr.Queue(3, None)}),
    "stacks": (sr.Field((3, 16, 24), "u1"), stack, {"frames": sr.SharedFrames(3, compress=True)}),
    "lengths": (THINGS, things, {"max_length": 4, "priority": sr.Proportional()}),
    "jpeg": (THINGS, things, {"max_length": 4, "frames": sr.SharedFrames(jpeg=90)}),
}


def calls(rng, obs_of, options):
    """A name, arguments and options, without end. Some are wrong."""

    def many(numbers):
        each = list(map(obs_of, numbers))
        return {k: [x[k] for x in each] for k in each[0]} if obs_of is things else np.array(each)

    at = 0
    while True:
        name = rng.choice(["add", "step", "append", "reset", "extend", "add_episode"])
        for _ in range(rng.integers(1, 9) if name in ("add", "step", "append") else 1):
            n, ended = int(rng.integers(1, 14)), rng.random() < 0.1
            at, lead = (at + (rng.random() < 0.1)) % 100, (n,) * (name in ("extend", "add_episode"))
            action = rng.integers(9, size=lead) + 0.5 * (rng.random() < 0.05)
            reward, more = (
                rng.random(lead),
                {x: rng.random(lead) for x in options.get("extras", ())},
            )
            if rng.random() < (0.4 if "priority" in options else 0.03):
                more["priority"] = rng.normal(size=lead) + rng.choice([0, np.nan], p=[0.95, 0.05])
            if rng.random() < 0.05:
                more["timeout"] = rng.choice([-1, 5])
            if name == "reset":
                yield name, (obs_of(at),), {}
            elif name == "extend":
                rows = many(range(at, at + n)), action, many(range(at + 1, at + n + 1)), reward
                yield name, (*rows, rng.random(n) < 0.1), more | {"consecutive": rng.random() < 0.7}
            elif name == "add_episode":
                yield name, (many(range(at, at + n + 1)), action, reward, ended), more
            else:
                obs, following = obs_of(at), obs_of(at + 1)
                first = {"add": (obs, action, following), "step": (action, following)}
                yield name, (*first.get(name, (following, action)), reward, ended), more
            at += (name != "reset") * (n if lead else 1)


def error_of(writer, name, args, options):
    try:
        getattr(writer, name)(*args, **options)
    except ValueError as error:
        return type(error), str(error)


@pytest.mark.parametrize("form", FORMS)
def test_rows_links_and_errors_are_those_of_a_local_writer(make, form, monkeypatch):
    if form == "jpeg":
        pytest.importorskip("simplejpeg")
    monkeypatch.setattr(outbox_module, "RUN_ROWS", 5)
    (space, obs_of, options), rng = FORMS[form], np.random.default_rng(0)
    near, far = (make(3000, space, **options) for _ in range(2))
    writer, link, errors = near.writer(), Link(far), set()
    for _, call in zip(range(800), calls(rng, obs_of, options), strict=False):
        errors.add(error := error_of(writer, *call))
        assert error_of(link.writer, *call) == error
        if rng.random() < 0.1:
            link.carry()
        if rng.random() < 0.01 and len(near):
            link.carry()
            assert far.discard(far.keys()[-1]) == near.discard(near.keys()[-1])
    link.carry()
    assert len(errors) > 4
    assert far.stats() == near.stats()
    links = rows_with(None, "to_prev", "to_next")
    assert_same(*(each._reader.read(links, near.keys()) for each in (far, near)))
    if "priority" in options:
        assert_same(far.priorities(far.keys()), near.priorities(near.keys()))
    far.check()


def test_a_row_that_fills_the_stage_is_sent_with_no_further_call(make, monkeypatch):
    monkeypatch.setattr(outbox_module, "RUN_ROWS", 1)
    link = Link(make())
    link.writer.add(0, 0, 1, 0, False)
    assert link.outbox.wait_for_rows()


def test_values_are_copied_in_the_call(make):
    link, obs = Link(buffer := make(10, sr.Field(3))), np.ones((2, 3), "f4")
    link.writer.add(obs[0], 0, obs[1], 0, False)
    link.writer.extend(obs, [0, 0], obs, [0, 0], [0, 0])
    obs[...] = 0
    link.carry()
    assert everything(buffer).obs.tolist() == [[1, 1, 1]] * 3


def test_a_picture_is_encoded_once(make, monkeypatch):
    simplejpeg = pytest.importorskip("simplejpeg")
    spaces, options = sized.form(jpeg=True)
    link = Link(buffer := make(20, *spaces, **options))
    link.writer.fields = buffer.fields
    sized.play(link.writer)
    monkeypatch.delattr(simplejpeg, "encode_jpeg")
    link.carry()
    sized.assert_played(everything(buffer))


def test_a_refusal_is_raised_once_by_a_later_call_which_stores_nothing(make):
    link = Link(buffer := make(4, on_full="reject"))
    for step in range(7):
        link.writer.add(step, 0, step + 1, 0, False)
    link.carry()
    assert everything(buffer).obs.tolist() == [0, 1, 2, 3]
    pytest.raises(sr.BufferFull, link.writer.add, 7, 0, 8, 0, False).match("refused 3 rows")
    buffer.clear()
    link.writer.add(8, 0, 9, 0, False)
    link.carry()
    assert everything(buffer).obs.tolist() == [8]


def test_a_refusal_that_no_call_can_raise_is_a_warning(make):
    link = Link(make(1, on_full="reject"))
    link.writer.extend(*np.zeros((5, 2)))
    link.carry()
    with pytest.warns(UserWarning, match="refused 2 rows"):
        link.outbox.drain(0)


def test_a_run_stops_at_the_rate_limit_where_single_writes_would(make, monkeypatch):
    monkeypatch.setattr(inlet_module, "TURN_SECONDS", 0.05)
    near, far = (make(limit=sr.RateLimit(1, tolerance=3)) for _ in range(2))
    link = Link(far)
    for buffer in (near, far):
        buffer.add(0, 0, 0, 0, True)
        buffer.sample(1)
    for step in range(20):
        link.writer.add(step, 0, step + 1, 0, False)
        with suppress(sr.RateLimited):
            near.add(step, 0, step + 1, 0, False, timeout=0)
    shipment = link.outbox.shipment()
    while link.inlet.store(1, shipment).left > 21 - len(near):
        pass
    assert link.inlet.store(1, []).left == 21 - len(near) > 0
    assert len(far) == len(near)


def test_a_call_waits_only_for_a_full_backlog(make, monkeypatch):
    monkeypatch.setattr(outbox_module, "MAX_UNSENT_BYTES", 2**23)
    monkeypatch.setattr(outbox_module, "RUN_ROWS", 2)
    link, obs = Link(buffer := make(20, sr.Field(2**19, "u1"))), np.zeros(2**19, "u1")
    for step in range(8):
        link.writer.add(obs, step, obs + 1, 0, False, timeout=0)
    with pytest.raises(sr.RateLimited, match="8 earlier rows"):
        link.writer.add(obs, 8, obs, 0, False, timeout=0.01)
    link.carry()
    link.writer.add(obs, 9, obs, 0, False, timeout=0)
    link.carry()
    assert everything(buffer).action.tolist() == [*range(8), 9]


def test_the_shards_warning_reaches_the_writer(make):
    link = Link(make(50, sr.Field(3), frames=sr.SharedFrames(spare=0)))
    link.writer.extend(
        np.arange(120).reshape(40, 3), [0] * 40, np.ones((40, 3)), [0] * 40, [0] * 40
    )
    link.carry()
    with pytest.warns(UserWarning, match="frames have run out"):
        link.outbox.flush(None)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_cannot_write_rows_that_nobody_would_send(make):
    from shmreplay.integrations.ray._writer import _sending

    link = Link(make())
    _sending.add(link.outbox)
    link.writer.add(0, 0, 1, 0, False)
    if not (child := os.fork()):
        try:
            link.writer.add(1, 0, 2, 0, False)
        except sr.BufferClosed:
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    link.carry()
