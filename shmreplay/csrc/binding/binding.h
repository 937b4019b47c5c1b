/* The Python binding. Only this folder knows about Python and NumPy. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL shmreplay_numpy_api
#ifndef DEFINE_NUMPY_API
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "ops/read.h"
#include "ops/write.h"

#define MAX_DIMS 16
#define MAX_SPARES 16
#define ONE_ROW (-1) /* as a count of rows: values have no leading axis */

typedef struct {
    PyArray_Descr *dtype;
    int ndim;
    npy_intp shape[MAX_DIMS];
    bool bounded; /* if so, a value outside [low, high] goes to the converter */
    long long low, high;
} LeafType;

/* Large outputs, kept so that their pages can be used again once nobody else holds them. */
typedef struct {
    PyObject *arrays[MAX_SPARES];
    size_t sizes[MAX_SPARES], total_size;
    int next;
} Spares;

typedef struct {
    PyObject_HEAD
    Buffer buffer;
    LeafType *types;         /* one for each leaf, and a last for priorities */
    PyObject *convert;       /* convert(leaf, value, rows) gives a well-formed array, or raises */
    PyObject *on_few_frames; /* grows the pool, or if it is fixed, warns: see stream.c */
    PyObject *memory;        /* keeps the segment mapped; NULL once closed */
    unsigned forks;          /* `os_forks`, in the process that has joined the segment's users */
    unsigned explained;      /* a bit for each Status whose long wait has been warned of */
    Spares spares;
} Core;

/* A query and its outputs, parsed once. */
typedef struct {
    PyObject_HEAD
    Query query;
    int n_outputs;
    Output *outputs;
    PyArray_Descr **dtypes;  /* of the derived outputs */
    PyObject *names, *needs; /* for errors */
} Plan;

extern PyType_Spec core_spec, pause_spec, pin_spec, plan_spec, stream_spec;
extern PyObject *core_type, *plan_type;
extern PyMethodDef system_functions[];

/* A Call, and what the binding needs to release the GIL during it and to word its errors. */
typedef struct {
    Call call;
    Core *core;
    PyObject *memory;      /* so that a close in another thread cannot unmap it */
    PyThreadState *thread; /* while the GIL is released */
    int64_t min_size;      /* what a draw asks for, for its error */
    PyObject *needs;
} HostCall;

/* Each returns false with an exception set. Every successful `begin` needs a `finish`. */
bool begin(HostCall *host, Core *core, PyObject *timeout);
bool finish(HostCall *host, Status status);
bool begin_locked(HostCall *host, Core *core);
bool finish_locked(HostCall *host);
bool check_open(const Core *core);
PyObject *raise_error(const char *name, const char *format, ...);

/* Checked values for every leaf. They borrow from the caller's tuple. */
typedef struct {
    Column columns[MAX_LEAVES + 1];
    int64_t scalars[MAX_LEAVES + 1];
    PyObject *converted[2 * MAX_LEAVES + 1];
    int n_converted;
} Input;

bool input_take(Input *input, const Core *core, int leaf, PyObject *value, int64_t rows);
void input_release(Input *input);
bool narrow_priorities(Column from, int64_t count, const bool *skip, float *to);
PyArrayObject *as_flat_array(PyObject *object, int type);
bool has_arguments(Py_ssize_t given, Py_ssize_t wanted);

typedef struct {
    PyArrayObject *array;
    const int64_t *data;
    int64_t count;
} Keys;

int parse_keys(PyObject *object, Keys *keys);

/* The cursors and totals at one moment: see Counts in _store/counts.py. */
typedef struct {
    long long tail, head, origin, discarded, sampled, episodes, stale_updates, recoveries,
        live_episodes, frame_bytes;
    double total_mass;
    QueueState queue;
} Counts;

Counts read_counts(const Buffer *b); /* needs the lock */
PyObject *counts_as_tuple(const Counts *counts);

/* What the next draws depend on beside the truth: see Draws in _store/progress.py. */
typedef struct {
    PyObject *priorities, *ranks, *episodes; /* arrays, each with room for the capacity */
    uint64_t random;
    int64_t n_ranks, n_episodes, changes, reach;
    LimitState limit;
} Draws;

bool draws_open(Draws *draws, const Buffer *b);
void draws_read(Draws *draws, Buffer *b); /* needs the lock */
PyObject *draws_as_tuple(const Draws *draws);
void draws_close(Draws *draws);

PyObject *core_update(Core *self, PyObject *args);
PyObject *core_discard(Core *self, PyObject *args);
PyObject *core_are_discarded(Core *self, PyObject *keys);
PyObject *core_resume(Core *self, PyObject *args);
PyObject *core_update_priorities(Core *self, PyObject *args);
PyObject *core_priorities(Core *self, PyObject *keys);
PyObject *core_pack(Core *self, PyObject *args);
PyObject *core_count_entries(Core *self, PyObject *args);
PyObject *core_entry_ends(Core *self, PyObject *args);
PyObject *core_spare(Core *self, PyObject *shape);
PyObject *core_unpack(Core *self, PyObject *args);
PyObject *core_suits(Core *self, PyObject *args);
PyObject *core_unchanged(Core *self, PyObject *args);
PyObject *core_read(Core *self, PyObject *args);
PyObject *too_large(double size);
PyObject *deal(PyObject *module, PyObject *args);
void spares_clear(Spares *spares);

#define METHOD(name, function, flags) {name, (PyCFunction)(void (*)(void))function, flags, NULL}
