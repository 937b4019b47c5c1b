"""Every read, with every option, on every source. Ray's shards are in integrations/cluster."""

import multiprocessing
from contextlib import suppress
from unittest import mock

import pytest

import shmreplay as sr

from ..model import WITH_LENGTHS, WOVEN, Asked, Model
from ..processes import PATIENCE, QUICKEST
from ..reads import CHOICES, Member, Subject, dataset_of, mix_of
from ..support import passed_on, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:this buffer has priorities", "ignore:the shared fr")

KINDS = {
    "plain": {},
    "priorities": {"priority": sr.Proportional()},
    "frames": {"frames": sr.SharedFrames(spare=0.2), "priority": sr.Rank(stride=2)},
    "compressed": {"frames": WOVEN},
    "lengths": WITH_LENGTHS[0],
}
EXTRAS = ("note", "tag", "rare")


@pytest.fixture(params=KINDS)
def played(request, make):
    """Creates a buffer that three writers have wrapped around, with its model."""

    def played(base=0, extras=EXTRAS, steps=55, capacity=32, **options):
        model = Model(capacity, True, extras, base, **KINDS[request.param] | options)
        buffer = make(capacity, *model.spaces, **model.options)
        subject = Subject(buffer, Member(model))
        subject.model, subject.writers = model, [buffer.writer() for _ in range(3)]
        model.play(subject.writers, steps)
        if steps and request.param in ("priorities", "compressed"):
            assert buffer.discard(model.all[-9].key) == model.discard(model.all[-9])
        return subject

    played.number = list(KINDS).index(request.param)
    return played


def whole(of):
    return Subject(of.source.dataset(), Member(of.model, subset=of.model.live.copy()))


def subset(of):
    return dataset_of(of.source, of.model, [x for x in of.model.live[::-1] if x.key % 7])


def outgrown(of):
    """Its episodes go on after it was made, and lose earlier steps."""
    dataset = dataset_of(of.source, of.model, [x for x in of.model.ring[12:] if not x.discarded])
    dataset.source.sample_windows(1, 2, by="episode", pad=None, n_frames=3)
    of.model.play(of.writers, 6)
    return dataset


def snapshot(of):
    copy = of.source.snapshot()
    of.source.clear()
    return Subject(copy, Member(of.model, subset=of.model.live))


def pickled(subject):
    """A copy would otherwise be seeded by the system, and now and then miss a rare start."""
    with mock.patch("shmreplay._store.store.entropy", return_value=(0, 0)):
        copy = passed_on(subject.source)
    return Subject(copy, *subject.members)


SOURCES = {
    "buffer": lambda new: new(),
    "dataset": lambda new: whole(new()),
    "subset": lambda new: subset(new()),
    "outgrown": lambda new: outgrown(new()),
    "snapshot": lambda new: snapshot(new()),
    "pickled snapshot": lambda new: pickled(snapshot(new())),
    "mix": lambda new: mix_of(new(), new(200, EXTRAS[::-1], priority=None)),
    "uneven mix": lambda new: pickled(
        mix_of(subset(new()), new(200, ("tag", "note")), snapshot(new(400, EXTRAS[::-1])))
    ),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("turns", [23, pytest.param(1, marks=pytest.mark.long)])
def test_a_read_gives_the_models_rows_or_names_the_options_at_odds(played, source, turns):
    """The sources and kinds share out the pairs of options."""
    turn = list(SOURCES).index(source) * len(KINDS) + played.number
    SOURCES[source](played).check_all(turn, turns)


def test_a_datasets_options_apply_to_indexing(played):
    subject = played()
    keys = [row.key for row in subject.model.live[::-1]]
    for options in (x for x in CHOICES["get"] if "out" not in x):
        if subject.refusals("get", asked := Asked(options)):
            pytest.raises(ValueError, subject.source.dataset, keys, **options)
            continue
        rows = subject.source.dataset(keys, **options)[:]
        readable = subject.members[0].starts("get", asked)[::-1]
        assert rows.key.tolist() == [x.key for x in readable if subject.model.has_target(x, asked)]
        subject.assert_true_to_model(rows, asked)


def write_in_circles(buffer, episodes, stop):
    while not stop.is_set():
        for arguments, extras in episodes:
            buffer.add_episode(*arguments, **extras)


class Circling(Subject):
    """Its rows repeat without end."""

    def locate(self, key):
        rows = self.members[0].model.all
        return 0, rows[(key - self.members[0].shift) % len(rows)]


def test_reads_beside_a_writer_that_keeps_overwriting(played):
    subject = played(steps=0)
    buffer, model, episodes = subject.source, Model(99, True, **subject.model.options), []
    for length in (1, 5, 2, 7, 3, 5):
        for step in range(length):
            model.add(0, True, (step == length - 1, False))
        rows = model.all[-length:]
        obs = model.observation([rows[0].obs, *(row.next_obs for row in rows)])
        columns = {x: [row.value(x) for row in rows] for x in ("action", "reward", *EXTRAS)}
        episodes.append(((obs, columns.pop("action"), columns.pop("reward"), True), columns))
    stop = (context := multiprocessing.get_context(QUICKEST)).Event()
    (writer := context.Process(target=write_in_circles, args=(buffer, episodes, stop))).start()
    try:
        wait_until(lambda: buffer.stats().added > 99)
        mix = sr.Mix([buffer])
        for call, options in [
            ("sample", {"offsets": {"obs": [-2, 0], "action": range(4)}, "future": "uniform"}),
            ("sample", {"offsets": {"next_obs.eye": [-1, 1]}, "n_step": 2, "gamma": 0.5}),
            ("sample_windows", {"length": None, "n_frames": 2}),
            ("sample_episodes", {"n_frames": 2, "padding": "zero"}),
        ] * 8:
            for source, shift in (
                (buffer, 0),
                (mix, mix._reader.offsets[0]),
                (buffer.dataset(), 0),
            ):
                subject = Circling(source, Member(model, shift))
                with suppress(*[sr.StaleKeyError] * isinstance(source, sr.Dataset)):
                    subject.assert_true_to_model(subject.read(call, 8, options), Asked(options))
    finally:
        stop.set()
        writer.join(PATIENCE)
    assert writer.exitcode == 0
