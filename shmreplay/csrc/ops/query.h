/* What Python asks of a read. It names each option and choice as it is spelt here. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define METHODS(X) \
    X(GIVEN)  /* the caller's keys */ \
    X(QUEUED) /* the oldest waiting unrolls */ \
    X(UNIFORM) \
    X(STRATIFIED) \
    X(DISTINCT) /* uniform, without replacement */ \
    X(BOOTSTRAP)

#define UNITS(X) X(BY_STEP) X(BY_EPISODE) X(BY_COMPLETE_EPISODE)

#define PADS(X) \
    X(PAD_ZERO) \
    X(PAD_ABSORBING) /* a window repeats a terminated step's outcome */ \
    X(PAD_NEVER)     /* a window must fit */

#define FUTURES(X) \
    X(NO_FUTURE) X(FUTURE_UNIFORM) X(FUTURE_FINAL) X(FUTURE_EPISODE) X(FUTURE_GEOMETRIC)

/* Each option's type, name and default. */
#define QUERY_OPTIONS(X) \
    X(Method, method, UNIFORM) \
    X(Unit, by, BY_STEP) \
    X(int64_t, stride, 1)         /* a start's step number is a multiple of this */ \
    X(int64_t, newest, INT64_MAX) /* and it is among this many of the newest rows */ \
    X(int64_t, reach, 0)          /* earlier steps that must still be stored */ \
    X(int64_t, history, 0)        /* those of them that the path has */ \
    X(int64_t, burn_in, 0) \
    X(int64_t, span, 1)        /* steps from the start */ \
    X(int64_t, following, 0)   /* steps that the path goes past the span */ \
    X(int64_t, sought, 0)      /* cells after those, for offsets that lie far apart */ \
    X(bool, needs_next, false) /* a drawn span has a step after it, unless it terminated */ \
    X(bool, across, false)     /* it follows its stream into other episodes */ \
    X(bool, window, false)     /* outputs have an axis for the burn-in and the span */ \
    X(bool, measuring, false)  /* count the steps to each episode's end, past the span */ \
    X(Pad, pad, PAD_ZERO) \
    X(bool, repeat_edges, true) /* or else stacks and offsets are zero outside their episode */ \
    X(Future, future, NO_FUTURE) \
    X(int64_t, future_history, 0) \
    X(double, gamma, 1)

#define AS_ENUMERATOR(name) name,
#define AS_MEMBER(type, name, fallback) type name;

typedef enum { METHODS(AS_ENUMERATOR) } Method;
typedef enum { UNITS(AS_ENUMERATOR) } Unit;
typedef enum { PADS(AS_ENUMERATOR) } Pad;
typedef enum { FUTURES(AS_ENUMERATOR) } Future;
typedef struct {
    QUERY_OPTIONS(AS_MEMBER)
} Query;

static inline int64_t start_column(const Query *q) { return q->history + q->burn_in; }
static inline int64_t run_width(const Query *q) { return start_column(q) + q->span + q->following; }
static inline int64_t path_width(const Query *q) { return run_width(q) + q->sought; }
static inline int64_t steps_shown(const Query *q) { return q->window ? q->burn_in + q->span : 1; }

static inline bool is_sample(const Query *q) { return q->method > QUEUED; }
