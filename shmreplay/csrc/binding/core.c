/* Core: one process's handle on a segment. Python has checked the options that it is given. */
#include "binding/binding.h"

#include "index/index.h"
#include "ops/starts.h"
#include "sync/backlog.h"
#include "sync/recover.h"

static PyObject *core_close(Core *self, PyObject *Py_UNUSED(ignored)) {
    Py_CLEAR(self->memory);
    spares_clear(&self->spares);
    Py_RETURN_NONE;
}

static void core_free(Core *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    Py_DECREF(core_close(self, NULL));
    Py_XDECREF(self->convert);
    Py_XDECREF(self->on_few_frames);
    for (int i = 0; self->types && i <= self->buffer.n_leaves; i++)
        Py_XDECREF((PyObject *)self->types[i].dtype);
    PyMem_Free(self->types);
    PyMem_Free(self->buffer.leaves);
    PyMem_Free(self->buffer.parts);
    free(self->buffer.index);
    PyObject_Free(self);
    Py_DECREF(type);
}

/* (dtype, shape), perhaps followed by (low, high). One that has a length is (object, (most,)). */
static bool parse_leaf(PyObject *entry, LeafType *type, Leaf *leaf) {
    PyObject *shape;
    if (!PyArg_ParseTuple(entry, "O&O|LL", PyArray_DescrConverter, &type->dtype, &shape, &type->low,
                          &type->high))
        return false;
    type->bounded = PyTuple_Size(entry) > 2;
    if ((type->ndim = PyArray_IntpFromSequence(shape, type->shape, MAX_DIMS)) < 0) return false;
    if ((leaf->has_length = type->dtype->type_num == NPY_OBJECT)) {
        leaf->most = (size_t)type->shape[type->ndim = 0];
        leaf->size = leaf->most + (leaf->alignment = sizeof(uint32_t));
        leaf->size += -leaf->size % leaf->alignment;
        return true;
    }
    size_t item = (size_t)PyDataType_ELSIZE(type->dtype);
    bool is_text = PyDataType_ISSTRING(type->dtype);
    leaf->alignment = is_text ? (size_t)PyDataType_ALIGNMENT(type->dtype) : item;
    leaf->size = item * (size_t)PyArray_MultiplyList(type->shape, type->ndim);
    return true;
}

/* (pages, page size, stack, entry bits, grows, parts), with (leaf, width, run) for each part */
static bool parse_frames(PyObject *entry, Buffer *b) {
    PyObject *parts;
    int grows;
    if (!PyArg_ParseTuple(entry, "LniipO!", &b->most_pages, &b->frame_stride, &b->stack,
                          &b->entry_bits, &grows, &PyTuple_Type, &parts))
        return false;
    b->grows = grows;
    b->n_parts = (int)PyTuple_Size(parts);
    if (!(b->parts = PyMem_Calloc((size_t)b->n_parts, sizeof(Part)))) return PyErr_NoMemory();
    for (Part *part = b->parts; part < b->parts + b->n_parts; part++)
        if (!PyArg_ParseTuple(PyTuple_GetItem(parts, part - b->parts), "inn", &part->leaf,
                              &part->width, &part->run))
            return false;
    return true;
}

/* None, or (kind, alpha, epsilon, rebalance_every, stride) */
static bool parse_priority(PyObject *entry, Buffer *b) {
    static const struct {
        const char *name;
        NewIndex *new_index;
    } kinds[] = {{"heap", new_heap}, {"ranks", new_ranks}, {"sum tree", new_sum_tree}};
    const char *kind;
    IndexOptions options;
    if (entry == Py_None) return true;
    if (!PyArg_ParseTuple(entry, "sddLI", &kind, &options.alpha, &options.epsilon,
                          &options.rebalance_every, &b->priority_stride))
        return false;
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        if (strcmp(kind, kinds[i].name) == 0)
            return (b->index = kinds[i].new_index(b->capacity, options, &b->index_size)) ||
                   PyErr_NoMemory();
    return PyErr_BadArgument();
}

static bool configure(Core *self, PyObject *args, PyObject *keywords) {
    static char *names[] = {"capacity",     "leaves",        "n_obs",    "n_action",
                            "convert",      "reject",        "salt",     "seed",
                            "lock_timeout", "frames",        "priority", "limit",
                            "in_file",      "on_few_frames", "queue",    NULL};
    Buffer *b = &self->buffer;
    PyObject *leaves, *convert, *frames, *priority, *on_few_frames;
    int n_action, reject, in_file, keeps_unrolls;
    if (!PyArg_ParseTupleAndKeywords(
            args, keywords, "LO!iiOpKKdOO(dd)pO(LLp)", names, &b->capacity, &PyTuple_Type, &leaves,
            &b->n_obs, &n_action, &convert, &reject, &b->salt, &b->random, &b->lock_timeout,
            &frames, &priority, &b->samples_per_insert, &b->tolerance, &in_file, &on_few_frames,
            &b->unroll_length, &b->queue_depth, &keeps_unrolls))
        return false;
    self->convert = Py_NewRef(convert);
    self->on_few_frames = Py_NewRef(on_few_frames);
    b->reject = reject;
    b->in_file = in_file;
    b->keeps_unrolls = keeps_unrolls;
    b->random_forks = self->forks = os_forks;
    b->first_next_obs = b->n_obs + n_action;
    b->reward = b->first_next_obs + b->n_obs;
    b->terminated = b->reward + 1;
    b->truncated = b->reward + 2;
    b->n_leaves = (int)PyTuple_Size(leaves) - 1; /* the last describes a priority */
    self->types = PyMem_Calloc((size_t)b->n_leaves + 1, sizeof(LeafType));
    b->leaves = PyMem_Calloc((size_t)b->n_leaves + 1, sizeof(Leaf));
    if (!self->types || !b->leaves) return PyErr_NoMemory();
    for (int i = 0; i <= b->n_leaves; i++)
        if (!parse_leaf(PyTuple_GetItem(leaves, i), &self->types[i], &b->leaves[i])) return false;
    if (!parse_frames(frames, b) || !parse_priority(priority, b)) return false;
    return layout_plan(b) ||
           raise_error("OutOfSharedMemory", "this buffer needs over 64 TiB; lower its capacity");
}

static PyObject *core_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *self = PyType_GenericAlloc(type, 0);
    if (self && !configure((Core *)self, args, keywords)) Py_CLEAR(self);
    return self;
}

/* The size, and where each array lies that Python views: see Places in _store/arrays.py. */
static PyObject *core_layout(Core *self, PyObject *Py_UNUSED(ignored)) {
    const Buffer *b = &self->buffer;
    const Regions *at = &b->regions;
    PyObject *leaves = PyList_New(b->n_leaves);
    for (int i = 0; leaves && i < b->n_leaves; i++) {
        bool in_frames = b->leaves[i].in_frames;
        size_t offset = in_frames ? at->frames + b->parts[b->leaves[i].part].offset
                                  : at->records + b->leaves[i].offset;
        PyList_SetItem(leaves, i,
                       Py_BuildValue("[nn]", offset, in_frames ? b->frame_stride : b->record_size));
    }
#define PLACE(name, offset, stride) name, Py_BuildValue("[nn]", (size_t)(offset), (size_t)(stride))
#define IN_STATE(name) PLACE(#name, offsetof(State, name), 0)
#define IN_LINKS(name) PLACE(#name, at->links + offsetof(Link, name), sizeof(Link))
#define IN_QUEUE(name) PLACE(#name, at->queue + offsetof(QueueState, name), 0)
    PyObject *of_queue =
        b->unroll_length
            ? Py_BuildValue("{sNsNsNsN}", IN_QUEUE(cursor), IN_QUEUE(waiting), IN_QUEUE(dropped),
                            PLACE("unroll", at->unrolls, sizeof(Unroll)))
            : PyDict_New();
    PyObject *of_growth =
        b->grows ? Py_BuildValue("{sNsNsN}", IN_STATE(pages),
                                 PLACE("page_counts", at->frame_refs, sizeof(uint32_t)),
                                 PLACE("free_pages", at->free_list, sizeof(uint32_t)))
                 : PyDict_New();
    return Py_BuildValue("n{sN sNsNsNsNsNsN sNsNsNsNsN sNsNsN}NN", at->end, "leaves", leaves,
                         IN_STATE(tail), IN_STATE(head), IN_STATE(origin), IN_STATE(episodes),
                         IN_STATE(edits), IN_STATE(journal_key), IN_LINKS(key), IN_LINKS(episode),
                         IN_LINKS(step), IN_LINKS(prev), IN_LINKS(next),
                         PLACE("priority", at->priorities, sizeof(float)),
                         PLACE("record", at->records, b->record_size),
                         PLACE("journal", at->journal, b->editable_size), of_queue, of_growth);
}

static bool bind_memory(Buffer *b, PyArrayObject *memory) {
    size_t size = (size_t)PyArray_NBYTES(memory), end = b->regions.end;
    if (size > end || size < (b->grows ? b->regions.frames + b->frame_stride : end))
        return raise_error("FormatError", "its size does not match its header");
    layout_bind(b, PyArray_DATA(memory), size);
    if (b->index) b->index->bind(b, PyArray_BYTES(memory) + b->regions.index);
    return true;
}

static PyObject *core_renew(Core *self, PyObject *args) {
    PyArrayObject *memory;
    if (!PyArg_ParseTuple(args, "O!", &PyArray_Type, &memory) ||
        !bind_memory(&self->buffer, memory))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const char *problem = renew(&self->buffer);
    PyEval_RestoreThread(thread);
    return Py_BuildValue("z", problem);
}

/* (origin, tail, head, episodes, sampled, stale updates, recoveries) */
static bool start_with(Buffer *b, PyObject *contents) {
    State *s = b->state;
    long long origin, tail, head;
    if (!PyArg_ParseTuple(contents, "LLLLLLL", &origin, &tail, &head, &s->episodes, &s->sampled,
                          &s->stale_updates, &s->recoveries))
        return false;
    initialize(b, origin, tail, head);
    return true;
}

/* For a new segment that is open, and whose truth has since been changed through views. */
static PyObject *core_restart(Core *self, PyObject *contents) {
    return check_open(self) && start_with(&self->buffer, contents) ? Py_NewRef(Py_None) : NULL;
}

/* open(memory) attaches. open(memory, contents) sets up a new segment. */
static PyObject *core_open(Core *self, PyObject *args) {
    Buffer *b = &self->buffer;
    PyArrayObject *memory;
    PyObject *contents = NULL;
    if (!PyArg_ParseTuple(args, "O!|O", &PyArray_Type, &memory, &contents) ||
        !bind_memory(b, memory) || (contents && !start_with(b, contents)))
        return NULL;
    bool intact = mutex_is_intact(&b->state->lock);
    for (int i = 0; i < N_HOLDS; i++) intact &= mutex_is_intact(&b->state->holds[i].mutex);
    if (!intact) return raise_error("FormatError", "its locks are damaged");
    self->memory = Py_NewRef((PyObject *)memory);
    Py_RETURN_NONE;
}

Counts read_counts(const Buffer *b) {
    const State *s = b->state;
    const QueueState queue = b->queue ? *b->queue : (QueueState){0};
    return (Counts){s->tail,
                    s->head,
                    s->origin,
                    s->discarded,
                    s->sampled,
                    s->episodes,
                    s->stale_updates,
                    s->recoveries,
                    s->live_episodes,
                    (b->pool_size - s->free_frames) * (int64_t)b->frame_stride,
                    b->index ? b->index->total_mass(b) : 0,
                    queue};
}

PyObject *counts_as_tuple(const Counts *c) {
    return Py_BuildValue("(LLLLLLLLLLdLLLii)", c->tail, c->head, c->origin, c->discarded,
                         c->sampled, c->episodes, c->stale_updates, c->recoveries, c->live_episodes,
                         c->frame_bytes, c->total_mass, c->queue.cursor, c->queue.waiting,
                         c->queue.dropped, c->queue.was_overtaken, c->queue.is_jammed);
}

static PyObject *core_counts(Core *self, PyObject *Py_UNUSED(ignored)) {
    HostCall host;
    if (!begin_locked(&host, self)) return NULL;
    Counts counts = read_counts(&self->buffer);
    finish_locked(&host);
    return counts_as_tuple(&counts);
}

/* come_to_take(plan, wanted) gives the counts. */
static PyObject *core_come_to_take(Core *self, PyObject *args) {
    Plan *plan;
    long long wanted;
    if (!PyArg_ParseTuple(args, "O!L", plan_type, &plan, &wanted)) return NULL;
    if (!self->buffer.unroll_length) return PyErr_BadArgument(), NULL;
    HostCall host;
    if (!begin_locked(&host, self)) return NULL;
    backlog_note_taker(&self->buffer, wanted, start_column(&plan->query));
    Counts counts = read_counts(&self->buffer);
    finish_locked(&host);
    return counts_as_tuple(&counts);
}

/* That of the least likely row, in a draw by priority. */
static PyObject *core_least_probability(Core *self, PyObject *Py_UNUSED(ignored)) {
    Buffer *b = &self->buffer;
    HostCall host;
    if (!begin_locked(&host, self)) return NULL;
    double total = b->index ? b->index->total_mass(b) : 0;
    double least = total > 0 ? b->index->least_mass(b) / total : 1;
    finish_locked(&host);
    return PyFloat_FromDouble(least);
}

/* Without the lock, since every draw that joins steps asks. */
static PyObject *core_head(Core *self, PyObject *Py_UNUSED(ignored)) {
    return check_open(self) ? PyLong_FromLongLong(self->buffer.state->head) : NULL;
}

/* Likewise, since every read of a dataset asks. It changes with each discard. */
static PyObject *core_rebuilds(Core *self, PyObject *Py_UNUSED(ignored)) {
    return check_open(self) ? PyLong_FromUnsignedLongLong(self->buffer.state->rebuilds) : NULL;
}

static PyObject *core_next_seed(Core *self, PyObject *Py_UNUSED(ignored)) {
    HostCall host;
    if (!begin_locked(&host, self)) return NULL;
    uint64_t seed = next_seed(&self->buffer);
    finish_locked(&host);
    return PyLong_FromUnsignedLongLong(seed);
}

static PyObject *core_check(Core *self, PyObject *Py_UNUSED(ignored)) {
    HostCall host;
    if (!begin_locked(&host, self)) return NULL;
    host_release(&host.call);
    const char *problem = find_damage(&self->buffer);
    finish_locked(&host);
    return Py_BuildValue("z", problem);
}

static PyObject *core_rebalance(Core *self, PyObject *Py_UNUSED(ignored)) {
    HostCall host;
    if (!begin_locked(&host, self)) return NULL;
    host_release(&host.call);
    Buffer *b = &self->buffer;
    if (b->index && b->index->rebalance) b->index->rebalance(b);
    finish_locked(&host);
    Py_RETURN_NONE;
}

static PyObject *core_clear(Core *self, PyObject *timeout) {
    HostCall host;
    if (!begin(&host, self, timeout) || !finish(&host, clear_rows(&host.call))) return NULL;
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    METHOD("layout", core_layout, METH_NOARGS),
    METHOD("renew", core_renew, METH_VARARGS),
    METHOD("open", core_open, METH_VARARGS),
    METHOD("restart", core_restart, METH_O),
    METHOD("resume", core_resume, METH_VARARGS),
    METHOD("close", core_close, METH_NOARGS),
    METHOD("counts", core_counts, METH_NOARGS),
    METHOD("come_to_take", core_come_to_take, METH_VARARGS),
    METHOD("least_probability", core_least_probability, METH_NOARGS),
    METHOD("head", core_head, METH_NOARGS),
    METHOD("rebuilds", core_rebuilds, METH_NOARGS),
    METHOD("next_seed", core_next_seed, METH_NOARGS),
    METHOD("check", core_check, METH_NOARGS),
    METHOD("rebalance", core_rebalance, METH_NOARGS),
    METHOD("clear", core_clear, METH_O),
    METHOD("read", core_read, METH_VARARGS),
    METHOD("update", core_update, METH_VARARGS),
    METHOD("discard", core_discard, METH_VARARGS),
    METHOD("are_discarded", core_are_discarded, METH_O),
    METHOD("update_priorities", core_update_priorities, METH_VARARGS),
    METHOD("priorities", core_priorities, METH_O),
    METHOD("pack", core_pack, METH_VARARGS),
    METHOD("count_entries", core_count_entries, METH_VARARGS),
    METHOD("entry_ends", core_entry_ends, METH_VARARGS),
    METHOD("spare", core_spare, METH_O),
    METHOD("unpack", core_unpack, METH_VARARGS),
    METHOD("suits", core_suits, METH_VARARGS),
    METHOD("unchanged", core_unchanged, METH_VARARGS),
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, core_new},
    {Py_tp_dealloc, core_free},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec core_spec = {"shmreplay._core.Core", sizeof(Core), 0, Py_TPFLAGS_DEFAULT, slots};
