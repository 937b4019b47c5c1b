"""Rows with fields of varying length, and perhaps a camera that is kept as JPEG."""

import numpy as np

import shmreplay as sr

STEPS = 12
LENGTHS = [3, 0, 5, 1, 9, 2, 2, 4, 0, 1, 7, 1, 3]


def form(jpeg):
    """The spaces and the options of a buffer."""
    obs = {"things": sr.Field((None, 2)), "own": sr.Field()}
    obs |= {"camera": sr.Field((16, 24, 3), "uint8")} if jpeg else {}
    options = {"extras": {"said": sr.Field(None, "int16")}, "max_length": {"obs": 12, "said": 3}}
    return (obs, sr.Field((), "int64")), options | {
        "frames": sr.SharedFrames(jpeg=90) if jpeg else None
    }


def play(buffer):
    """An episode whose action is its step. Each thing is (1, 1), and each thing said is 7."""
    obs = {"things": [np.ones((n, 2)) for n in LENGTHS], "own": LENGTHS}
    if "camera" in buffer.fields["obs"]:
        obs["camera"] = (np.indices((STEPS + 1, 16, 24, 3)).sum(0) * 4).astype("u1")
    said = [[7] * (step % 4) for step in range(STEPS)]
    return buffer.add_episode(obs, range(STEPS), np.ones(STEPS), True, said=said)


def played(make, jpeg=False, capacity=20, **options):
    spaces, own = form(jpeg)
    play(buffer := make(capacity, *spaces, **own | options))
    return buffer


def assert_played(batch):
    """Of rows or of whole windows, in any library's arrays."""
    steps = np.asarray(batch.action)
    for name, at in ("obs", steps), ("next_obs", steps + 1):
        things, lengths = np.asarray(batch[name]["things"]), np.take(LENGTHS, at)
        assert np.asarray(batch.lengths[f"{name}.things"]).tolist() == lengths.tolist()
        assert (things == (np.arange(things.shape[-2]) < lengths[..., None])[..., None]).all()
        if "camera" in batch[name]:
            expected = 4 * (at[..., None, None, None] + np.indices((16, 24, 3)).sum(0))
            assert np.abs(np.asarray(batch[name]["camera"]) - expected).max() <= 4
    assert np.asarray(batch.lengths["said"]).tolist() == (steps % 4).tolist()
    assert np.asarray(batch.said).sum(-1).tolist() == (steps % 4 * 7).tolist()
