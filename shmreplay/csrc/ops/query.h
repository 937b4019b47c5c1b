/* What Python asks of a read. It names each option and choice as it is spelt here. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define METHODS(X) \
    X(GIVEN)  /* the caller's keys */ \
    X(NEWEST) /* as many of the newest rows as there are items, oldest first; then NO_KEY */ \
    X(UNIFORM) \
    X(STRATIFIED) \
    X(DISTINCT) /* uniform, without replacement */ \
    X(BOOTSTRAP)

#define UNITS(X) X(BY_STEP) X(BY_EPISODE) X(BY_COMPLETE_EPISODE)

#define PADDINGS(X) \
    X(PAD_ZERO) \
    X(PAD_REPEAT)    /* a frame stack repeats its episode's first frame */ \
    X(PAD_ABSORBING) /* a window repeats a terminated step's outcome */ \
    X(PAD_NEVER)     /* a window must fit */

/* Each option's type, name and default. */
#define QUERY_OPTIONS(X) \
    X(Method, method, UNIFORM) \
    X(Unit, by, BY_STEP) \
    X(Padding, padding, PAD_ZERO) \
    X(bool, window, false)    /* outputs have a cell for every step of the path */ \
    X(bool, stacked, false)   /* observations have `behind` earlier frames, all of them stored */ \
    X(bool, following, false) /* the path goes one step past the span */ \
    X(bool, measuring, false) /* count the steps to each episode's end, past the span */ \
    X(int64_t, behind, 0) \
    X(int64_t, span, 1) /* steps from the start */ \
    X(int64_t, stride, 1) \
    X(double, gamma, 1)

#define AS_ENUMERATOR(name) name,
#define AS_MEMBER(type, name, fallback) type name;

typedef enum { METHODS(AS_ENUMERATOR) } Method;
typedef enum { UNITS(AS_ENUMERATOR) } Unit;
typedef enum { PADDINGS(AS_ENUMERATOR) } Padding;
typedef struct {
    QUERY_OPTIONS(AS_MEMBER)
} Query;

static inline int64_t path_width(const Query *q) { return q->behind + q->span + q->following; }

static inline bool is_sample(const Query *q) { return q->method != GIVEN && q->method != NEWEST; }
