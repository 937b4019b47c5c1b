"""Every option of a read, once: its type for editors and mypy, its default, and its check.

A call's checked options are its `Request`, from which a plan is made once and then kept.
"""

import inspect
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, TypeVar, cast, get_args

import numpy as np

from .. import _core
from .._batch import TransitionBatch
from .._util.checks import as_names, one_of, real, whole

MAX_STEPS = 2**24  # in one n-step return, frame stack or window
MAX_OFFSETS = 2**16  # of one field

Method = Literal["uniform", "stratified"]
Padding = Literal["repeat", "zero"]
Pad = Literal["zero", "absorbing", None]
Unit = Literal["step", "episode"]
Future = Literal["uniform", "final", "episode", "geometric"]
Stack = int | Mapping[str, int] | None
Names = Iterable[str]

Request = tuple[Any, ...]  # a call's name, and a (name, value) pair for each option that is set
Defaults = tuple[tuple[str, Any], ...]  # such pairs
Check = Callable[[str, Any], Hashable]
Function = TypeVar("Function", bound=Callable[..., Any])


class Option(NamedTuple):
    default: Any
    # It gives a plain value, since a tensor is the same key after it has been changed in place.
    # An option without one is no part of the plan.
    check: Check | None = None


def _choice(default: str | None, choices: Any) -> Option:
    return Option(default, partial(one_of, choices={name: name for name in get_args(choices)}))


def _count(default: int | None, low: int = 1, high: int = MAX_STEPS) -> Option:
    return Option(default, lambda name, value: whole(name, value, low, high))


def _flag(default: bool) -> Option:
    return Option(default, lambda _, value: bool(value))


def _stacks(name: str, counts: Any) -> Hashable:
    if type(counts) is int or not isinstance(counts, Mapping):
        return whole(name, counts, 1, MAX_STEPS)
    return tuple((key, whole(name, count, 1, MAX_STEPS)) for key, count in counts.items())


def _offsets(name: str, given: Any) -> Hashable:
    if not isinstance(given, (dict, Mapping)):
        raise TypeError(f'{name} must be a dict such as {{"action": range(8)}}, not {given!r}')
    return tuple([(field, _steps(field, steps)) for field, steps in given.items()])


def _steps(field: str, steps: Any) -> Hashable:
    if type(steps) is not range:
        if type(steps) is not list and (
            not np.iterable(steps) or isinstance(steps, (str, bytes, Set, Mapping))
        ):
            raise TypeError(f"the offsets of {field!r} must be a list of integers, not {steps!r}")
        given = itertools.islice(steps, MAX_OFFSETS + 1)
        steps = tuple(
            [x if type(x) is int else whole("an offset", x, -(2**63), 2**63) for x in given]
        )
    if not steps or steps[MAX_OFFSETS:]:
        raise ValueError(f"offsets must have from 1 to {MAX_OFFSETS:,} steps for {field!r}")
    return cast(Hashable, steps)


class Steps(TypedDict, total=False):
    fields: Annotated[Names | None, Option(None, as_names)]
    n_frames: Annotated[Stack, Option(None, _stacks)]
    padding: Annotated[Padding, _choice("repeat", Padding)]


class Filling(TypedDict, total=False):
    out: Annotated[TransitionBatch | None, Option(None)]


class Waiting(TypedDict, total=False):
    timeout: Annotated[float | None, Option(None)]


class Drawing(Waiting, total=False):
    newest: Annotated[int | None, _count(None, 1, _core.MAX_KEY)]
    min_size: Annotated[int, Option(1)]


class Weighting(TypedDict, total=False):
    method: Annotated[Method | None, _choice(None, Method)]
    beta: Annotated[float | None, Option(None, lambda *_: True)]  # a plan holds for every value


class Copying(TypedDict, total=False):
    copy: Annotated[bool, _flag(True)]


class RowOptions(Steps, total=False):
    offsets: Annotated[Mapping[str, Iterable[int]] | None, Option(None, _offsets)]
    n_step: Annotated[int, _count(1)]
    gamma: Annotated[float | None, Option(None, lambda name, value: real(name, value, 0, 1))]
    next_fields: Annotated[Names, Option((), as_names)]
    future: Annotated[Future | None, _choice(None, Future)]
    future_fields: Annotated[Names | None, Option(None, as_names)]


class GetOptions(RowOptions, Filling, total=False):
    pass


class BootstrapOptions(GetOptions, Drawing, total=False):
    pass


class SampleOptions(BootstrapOptions, Weighting, total=False):
    replace: Annotated[bool, _flag(True)]


class UnrollOptions(Steps, Filling, total=False):
    pad_values: Annotated[Mapping[str, Any] | None, Option(None)]
    burn_in: Annotated[int, _count(0, 0)]
    start_fields: Annotated[Names, Option((), as_names)]


class TakeOptions(UnrollOptions, Waiting, total=False):
    partial: Annotated[bool, Option(False)]


class GetWindowOptions(UnrollOptions, total=False):
    pad: Annotated[Pad, _choice("zero", Pad)]
    across_episodes: Annotated[bool, _flag(False)]


class WindowOptions(GetWindowOptions, Drawing, Weighting, total=False):
    by: Annotated[Unit, _choice("step", Unit)]
    stride: Annotated[int, _count(1, 1, 2**31)]


class EpisodeOptions(Steps, Drawing, total=False):
    pass


def _hints(*types: Any) -> dict[str, Any]:
    return {name: hint for each in types for name, hint in each.__annotations__.items()}


_HINTS = {
    "sample": _hints(SampleOptions, Copying),
    "sample_bootstrap": _hints(BootstrapOptions, Copying),
    "get": _hints(GetOptions),
    "dataset": _hints(RowOptions),
    "sample_windows": _hints(WindowOptions),
    "take": _hints(TakeOptions),
    "get_windows": _hints(GetWindowOptions),
    "sample_episodes": _hints(EpisodeOptions),
}
_OPTIONS: dict[str, dict[str, Option]] = {
    call: {name: hint.__metadata__[0] for name, hint in hints.items()}
    for call, hints in _HINTS.items()
}
UNPLANNED = {"beta"} | {x for each in _OPTIONS.values() for x in each if not each[x].check}
DEFAULTS = {name: x.default for each in _OPTIONS.values() for name, x in each.items()}


def request_for(call: str, options: Mapping[str, Any]) -> Request:
    request: Request = (call,)
    for name, value in options.items():
        try:
            default, check = _OPTIONS[call][name]
        except KeyError:
            raise TypeError(f"{call}() got an unexpected keyword argument {name!r}") from None
        if check and value is not default:
            request += ((name, check(name, value)),)
    return request


def draw_request(call: str, options: Mapping[str, Any], defaults: Defaults) -> Request:
    """As `request_for`, with a dataset's `defaults` that the call takes and does not pass."""
    request = request_for(call, options)
    if not defaults:
        return request
    taken: dict[str, Any] = {}
    for name, value in defaults:
        if (
            name in _OPTIONS[call]
            and name not in options
            and taken.setdefault(name, value) != value
        ):
            raise ValueError(
                f"these datasets were made with different values of {name}, and a batch has one; "
                f"pass {name}= to the draw"
            )
    chosen = taken | dict(request[1:])
    if "offsets" in taken and (fields := chosen.get("fields")) is not None:
        gathered = (x for x in taken["offsets"] if any(_overlap(x[0], name) for name in fields))
        chosen["offsets"] = taken["offsets"] = tuple(gathered)
    if not (chosen.get("n_frames") or chosen.get("offsets")):
        taken.pop("padding", None)
    if not chosen.get("future"):
        taken.pop("future_fields", None)
    return amended(request, **taken)


def _overlap(one: str, other: str) -> bool:
    """Whether one dotted name is the other, or a part of it."""
    return f"{one}.".startswith(f"{other}.") or other.startswith(f"{one}.")


def amended(request: Request, **options: Hashable) -> Request:
    """With values that need no check, which may also be `length`, and `notes`: see `rows_with`."""
    return (*request, *options.items())


def rows_with(fields: tuple[str, ...] | None, *notes: str) -> Request:
    """A request for plain rows by key. Each note names an output in csrc/ops/sources.c.

    The batch has it as `_<note>`, so "step" gives `batch["_step"]`.
    """
    return amended(("get",), fields=fields, notes=notes)


def with_length(request: Request, length: int | None) -> Request:
    return (
        request if length is None else (*request, ("length", whole("length", length, 1, MAX_STEPS)))
    )


def spelt_out(method: Function) -> Function:
    """Show `help` and `inspect` a read's options by name."""
    signature = inspect.signature(method)
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [each for each in signature.parameters.values() if each.kind < keyword] + [
        inspect.Parameter(name, keyword, default=DEFAULTS[name], annotation=hint.__origin__)
        for name, hint in _HINTS[method.__name__].items()
    ]
    vars(method)["__signature__"] = signature.replace(parameters=parameters)
    return method


class Terms(NamedTuple):
    """What may differ between draws that share a plan."""

    beta: float | None = None
    min_size: int = 1
    timeout: float | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Terms":
        beta, timeout = options.get("beta"), options.get("timeout")
        beta, min_size = None if beta is None else real("beta", beta), 1
        if "min_size" in options:
            min_size = whole("min_size", options["min_size"], 0, _core.MAX_KEY) or 1
        timeout = None if timeout is None else real("timeout", timeout, 0, math.inf)
        return cls(beta, min_size, timeout)
