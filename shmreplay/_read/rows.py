"""Plans for rows: single steps, n-step returns, frame stacks and offsets."""

from __future__ import annotations

from .._spec.spec import Spec
from .offsets import Offsets
from .plan import Asked, Plan
from .steps import describe_needs, frames_by_leaf, select_fields

_N_STEP_SOURCES = {
    "reward": "summed_reward",
    **dict.fromkeys(("next_obs", "terminated", "truncated"), "last_row"),
}
_NEEDS = {
    "BOOTSTRAP": ("a place in each member's resample", "lower ensemble_size"),
    "DISTINCT": ("no other row of the batch the same", "lower batch_size"),
}
_NEXT = ("a next step or a termination", "leave out next_fields")


def _method(spec: Spec, asked: Asked) -> str:
    if asked.call != "sample":
        return "GIVEN" if asked.call == "get" else "BOOTSTRAP"
    method: str = asked.method or ("stratified" if spec.options.priority else "uniform")
    if not asked.replace and method != "uniform":
        raise ValueError('replace=False is for uniform draws; pass method="uniform" with it')
    return method.upper() if asked.replace else "DISTINCT"


def _check(asked: Asked) -> None:
    if asked.n_step > 1 and asked.gamma is None:
        raise ValueError("n_step > 1 needs gamma, to discount the rewards that it sums")
    if asked.future == "geometric" and asked.gamma is None:
        raise ValueError('future="geometric" needs gamma, the chance of going each step further')
    if asked.future is None and asked.future_fields is not None:
        raise ValueError('future_fields are those of a future step; pass future="uniform" too')


def _check_in_place(spec: Spec, asked: Asked) -> None:
    if spec.schema.varying:
        raise ValueError("copy=False cannot be used with fields of varying length; leave it out")
    if spec.options.frames:
        raise ValueError("copy=False cannot be used with SharedFrames, whose rows must be rebuilt")
    if (
        asked.n_frames
        or asked.offsets
        or asked.gamma is not None
        or asked.next_fields
        or asked.future
    ):
        raise ValueError(
            "copy=False cannot be used with n_step, gamma, n_frames, offsets, next_fields or "
            "future, which build new values"
        )


def plan_rows(spec: Spec, asked: Asked) -> Plan:
    method, schema = _method(spec, asked), spec.schema
    _check(asked)
    fields, (frames, stacking) = select_fields(spec, asked.fields), frames_by_leaf(spec, asked)
    offsets = Offsets(spec, asked, fields, frames)
    history = max(stacking["history"], offsets.history)
    reach, sought = max(history, offsets.reach), sum(len(x) for _, x in offsets.sought)
    following = schema.select("next_fields", asked.next_fields or (), ("action", *schema.extras))
    plan = Plan(
        spec,
        asked,
        describe_needs(
            spec, asked, method, reach, _NEEDS.get(method), _NEXT if following else None
        ),
        method=method,
        newest=asked.newest,
        reach=reach,
        history=history,
        span=min(asked.n_step, spec.capacity),
        following=max(offsets.following, int(bool(following))),
        sought=sought,
        needs_next=bool(following),
        repeat_edges=stacking["repeat_edges"],
        future=asked.future and f"FUTURE_{asked.future.upper()}",
        future_history=stacking["history"],
        gamma=asked.gamma,
    )
    column = history + plan.query["span"] + plan.query["following"]
    plan.joins_steps = bool(column > 1 or sought or asked.future)
    for spread in offsets.sought:
        plan.columns[spread], column = column, column + len(spread[1])

    plan.derive("key", "weight")
    if not asked.copy:
        _check_in_place(spec, asked)
        plan.derive("slot", "edits", prefix="_")
        return plan
    sources = _N_STEP_SOURCES.copy() if asked.n_step > 1 else {}
    sources |= {name: track for name, (track, _) in offsets.by_name.items() if name in sources}
    plan.gather(fields, "each_row", frames | offsets.by_leaf, **sources)
    if offsets.by_name:
        plan.mark_padding(offsets.by_name)
    if asked.gamma is not None:
        plan.derive("discount", "n_steps")
    if following:
        plan.gather(following, "following_row", {}, "next_")
        plan.derive("has_next")
    if asked.future:
        names = ("next_obs",) if asked.future_fields is None else asked.future_fields
        of_future = schema.select("future_fields", names, schema.fields)
        plan.gather(of_future, "each_row", frames, "future_")
        plan.derive("key", prefix="future_")
        plan.derive("future_steps")
    plan.keeps_links = not plan.is_draw
    return plan
