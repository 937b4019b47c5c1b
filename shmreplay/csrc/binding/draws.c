/* Noting what a handle's next draws depend on, and giving that to a new buffer with the same rows
 * in the same slots. */
#include "binding/binding.h"

#include "index/index.h"
#include "ops/starts.h"

static void *data_of(PyObject *array) { return PyArray_DATA((PyArrayObject *)array); }
static bool has_ranks(const Buffer *b) { return b->index && b->index->list; }

bool draws_open(Draws *d, const Buffer *b) {
    return (d->priorities =
                PyArray_SimpleNew(1, &(npy_intp){b->index ? b->capacity : 0}, NPY_FLOAT32)) &&
           (d->ranks =
                PyArray_SimpleNew(1, &(npy_intp){has_ranks(b) ? b->capacity : 0}, NPY_UINT32)) &&
           (d->episodes = PyArray_SimpleNew(1, &(npy_intp){b->capacity}, NPY_UINT32));
}

void draws_close(Draws *d) {
    Py_CLEAR(d->priorities);
    Py_CLEAR(d->ranks);
    Py_CLEAR(d->episodes);
}

void draws_read(Draws *d, Buffer *b) {
    const Ring ring = ring_now(b);
    float *priorities = data_of(d->priorities);
    uint32_t *episodes = data_of(d->episodes);
    for (int64_t key = ring.tail; b->index && key < ring.head; pulse(b, key++))
        priorities[slot_of(&ring, key)] = b->priorities[slot_of(&ring, key)];
    d->n_ranks = has_ranks(b) ? b->state->prioritized : 0;
    d->changes = has_ranks(b) ? b->index->list(b, data_of(d->ranks)) : 0;
    d->n_episodes = b->state->live_episodes;
    for (int64_t i = 0; i < d->n_episodes; pulse(b, i++)) episodes[i] = nth_episode(b, i)->oldest;
    d->random = *own_random(b);
    d->reach = b->queue ? b->queue->reach : 0;
    d->limit = b->state->limit;
}

PyObject *draws_as_tuple(const Draws *d) {
    return Py_BuildValue("OKNNLL(iLL)", d->priorities, d->random,
                         PySequence_GetSlice(d->ranks, 0, d->n_ranks),
                         PySequence_GetSlice(d->episodes, 0, d->n_episodes), d->changes, d->reach,
                         d->limit.counting, d->limit.head, d->limit.sampled);
}

static bool are_stored(const Buffer *b, PyArrayObject *slots, int64_t count) {
    if (PyArray_TYPE(slots) != NPY_UINT32 || !PyArray_ISCARRAY_RO(slots) ||
        PyArray_SIZE(slots) != count)
        return false;
    for (const uint32_t *slot = PyArray_DATA(slots); count--; pulse(b, count), slot++)
        if (*slot >= b->capacity || b->links[*slot].key == NO_KEY) return false;
    return true;
}

/* resume(random[, ranks, episodes, changes, reach, limit]) is false if those do not fit the rows.
 * Nobody else has the buffer yet, and `check` finds an order that cannot be. */
PyObject *core_resume(Core *self, PyObject *args) {
    Buffer *b = &self->buffer;
    PyArrayObject *ranks = NULL, *episodes = NULL;
    long long changes, limit_head, limit_sampled;
    unsigned reach;
    int counting;
    if (!check_open(self) || !PyArg_ParseTuple(args, "K|O!O!LI(pLL)", own_random(b), &PyArray_Type,
                                               &ranks, &PyArray_Type, &episodes, &changes, &reach,
                                               &counting, &limit_head, &limit_sampled))
        return NULL;
    if (PyTuple_Size(args) < 6) Py_RETURN_TRUE;
    if (!are_stored(b, ranks, has_ranks(b) ? b->state->prioritized : 0) ||
        !are_stored(b, episodes, b->state->live_episodes))
        Py_RETURN_FALSE;
    if (has_ranks(b)) b->index->arrange(b, PyArray_DATA(ranks), changes);
    const uint32_t *oldest = PyArray_DATA(episodes);
    for (uint32_t i = 0; i < b->state->live_episodes; i++)
        episodes_move(b, b->episode_of[oldest[i]], i);
    if (b->queue) b->queue->reach = reach;
    b->state->limit = (LimitState){false, counting, limit_head, limit_sampled};
    Py_RETURN_TRUE;
}
