"""An error of ours that an environment or a policy raises is a failure like any other."""

import pytest

import shmreplay as sr

from ..processes import PATIENCE
from ..support import new_buffer
from .clocks import Clock
from .filling import fill


def overflow(*_):
    with new_buffer(1, on_full="reject") as own:
        while True:
            own.add(0, 0, 0, 0, True)


def use_closed(*_):
    with new_buffer() as own:
        pass
    own.sample(1)


def misshape(*_):
    with new_buffer() as own:
        own.add([0, 0], 0, 0, 0, True)


def starve(*_):
    with new_buffer() as own:
        own.sample(1)


FAILURES = {
    "BufferFull": overflow,
    "BufferClosed": use_closed,
    "SchemaError": misshape,
    "NotEnoughData": starve,
}
PLACES = {
    "policy": lambda fail: {"env": Clock, "policy": lambda *_: fail},
    "policy factory": lambda fail: {"env": Clock, "policy": fail},
    "vector policy": lambda fail: {"env": Clock, "vector_policy": lambda *_: fail},
    "step": lambda fail: {"env": Clock(info=fail)},
    "env factory": lambda fail: {"env": fail},
    "close": lambda fail: {"env": type("Closing", (Clock,), {"close": fail})},
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("error", FAILURES)
@pytest.mark.parametrize("on_full", ["overwrite", "reject"])
def test_fill_reports_it(make, on_full, error, place):
    buffer = make(obs=sr.Field(1), on_full=on_full)
    with pytest.raises(sr.WorkerError, match=f"(?s)in {FAILURES[error].__name__}.*{error}"):
        fill(buffer, workers=0, **PLACES[place](FAILURES[error]))


@pytest.mark.parametrize("error", ["BufferFull", "BufferClosed"])
def test_worker_processes_report_it(make, error):
    buffer, options = make(obs=sr.Field(1)), PLACES["policy"](FAILURES[error])
    with pytest.raises(sr.WorkerError, match=error):
        fill(buffer, workers=1, **options)
    with pytest.raises(sr.WorkerError, match=error), sr.Collector(buffer, workers=1, **options):
        buffer.sample(1, timeout=PATIENCE)


def test_a_policy_that_meets_the_end_of_the_filled_buffer_has_not_failed(make):
    buffer = make(obs=sr.Field(1))

    def act(obs, info):
        buffer.close()
        return len(buffer)

    with pytest.raises(sr.BufferClosed):
        fill(buffer, Clock, workers=0, policy=lambda *_: act)
