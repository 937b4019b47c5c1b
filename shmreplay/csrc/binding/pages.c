/* Frames to compressed pages and back, for saving, converting and repairing files. These methods
 * use only the layout of a core that compresses, which need not be open. */
#include "binding/binding.h"

#include "frames/sized.h"

#define UNSOUND "a frame cannot be decoded"

static bool has_rows_of(PyArrayObject *array, size_t size) {
    return (PyArray_TYPE(array) == NPY_UINT8 && PyArray_ISCARRAY_RO(array) &&
            PyArray_NDIM(array) == 2 && (size_t)PyArray_DIM(array, 1) == size) ||
           PyErr_BadArgument();
}

static PyArrayObject *zeros(npy_intp count, size_t size) {
    return (PyArrayObject *)PyArray_ZEROS(2, ((npy_intp[]){count, (npy_intp)size}), NPY_UINT8, 0);
}

static Frame parts_of(const Buffer *b, const char *frame, const char **parts) {
    for (int i = 0; i < b->n_parts; i++) parts[i] = frame + b->parts[i].offset;
    return parts;
}

/* Copy a page's first entries, and decode the last of them. */
static bool resume(const Buffer *b, const char *page, uint32_t entries, char *to, Mark *end,
                   char *last) {
    for (int i = 0; i < b->n_parts; i++) {
        *end = (Mark){0};
        if (!decode_part(b, page, end, entries - 1, i, NULL, last + b->parts[i].offset))
            return false;
    }
    memcpy(to, page, end->offset);
    return true;
}

/* pack(frames[, page, entries]) gives (pages, ids). The frames follow that many entries of `page`,
 * which then begin the first. All that comes after the last entry is zeros. */
PyObject *core_pack(Core *self, PyObject *args) {
    const Buffer *b = &self->buffer;
    PyArrayObject *frames, *begun = NULL;
    unsigned entries = 0;
    if (!PyArg_ParseTuple(args, "O!|O!I", &PyArray_Type, &frames, &PyArray_Type, &begun,
                          &entries) ||
        !has_rows_of(frames, b->frame_size) || (begun && !has_rows_of(begun, b->frame_stride)))
        return NULL;
    npy_intp count = PyArray_DIM(frames, 0);
    if (!b->entry_bits || b->has_lengths || count > UINT32_MAX >> ENTRY_BITS ||
        entries > PAGE_ENTRIES || (begun && PyArray_DIM(begun, 0) != 1))
        return PyErr_BadArgument(), NULL;
    PyArrayObject *pages = zeros((count + 1) / 2 + !!entries, b->frame_stride);
    PyArrayObject *ids = pages ? (PyArrayObject *)PyArray_SimpleNew(1, &count, NPY_UINT32) : NULL;
    char *draft = ids ? PyMem_Malloc(draft_room(b) + b->frame_size) : NULL;
    if (!draft) return Py_XDECREF(pages), Py_XDECREF(ids), PyErr_NoMemory();

    const char *parts[2][MAX_LEAVES / 2];
    char *last = draft + draft_room(b);
    Mark end = {0};
    bool is_sound =
        !entries || resume(b, PyArray_DATA(begun), entries, PyArray_DATA(pages), &end, last);
    Frame before = entries ? parts_of(b, last, parts[1]) : NULL;
    for (npy_intp i = 0, page = entries ? 0 : -1; is_sound && i < count; i++) {
        Frame frame = parts_of(b, PyArray_GETPTR1(frames, i), parts[i % 2]);
        draft_entry(b, frame, before, &(Mark){end.entries, end.offset}, draft);
        page += begins_page(draft);
        uint32_t entry = write_entry(b, before = frame, &(const char *){draft},
                                     PyArray_GETPTR1(pages, page), &end);
        *(uint32_t *)PyArray_GETPTR1(ids, i) = ((uint32_t)page << ENTRY_BITS) + entry;
    }
    PyMem_Free(draft);
    if (is_sound) return Py_BuildValue("NN", pages, ids);
    return Py_DECREF(pages), Py_DECREF(ids), raise_error("FormatError", UNSOUND);
}

/* count_entries(pages) gives how many of each one's first entries can be decoded. */
PyObject *core_count_entries(Core *self, PyObject *args) {
    PyArrayObject *pages;
    if (!PyArg_ParseTuple(args, "O!", &PyArray_Type, &pages) ||
        !has_rows_of(pages, self->buffer.frame_stride))
        return NULL;
    PyArrayObject *counts = (PyArrayObject *)PyArray_SimpleNew(1, PyArray_DIMS(pages), NPY_INT16);
    for (npy_intp i = 0; counts && i < PyArray_DIM(pages, 0); i++)
        *(int16_t *)PyArray_GETPTR1(counts, i) =
            (int16_t)sound_entries(&self->buffer, PyArray_GETPTR1(pages, i));
    return (PyObject *)counts;
}

/* entry_ends(pages, ids), for frames with lengths, gives where each ends in its page, or 0. */
PyObject *core_entry_ends(Core *self, PyObject *args) {
    const Buffer *b = &self->buffer;
    PyArrayObject *pages;
    Keys ids;
    if (!PyArg_ParseTuple(args, "O!O&", &PyArray_Type, &pages, parse_keys, &ids) ||
        !has_rows_of(pages, b->frame_stride))
        return NULL;
    PyArrayObject *ends = (PyArrayObject *)PyArray_ZEROS(1, &(npy_intp){ids.count}, NPY_INT64, 0);
    for (int64_t i = 0; ends && b->has_lengths && i < ids.count; i++) {
        uint32_t id = (uint32_t)ids.data[i], page = id >> b->entry_bits;
        if (page < PyArray_DIM(pages, 0))
            *(int64_t *)PyArray_GETPTR1(ends, i) =
                (int64_t)sized_entry_end(b, PyArray_GETPTR1(pages, page), id);
    }
    return (PyObject *)ends;
}

/* unpack(pages, ids) gives the frames. It is fastest with the ids in order. */
PyObject *core_unpack(Core *self, PyObject *args) {
    const Buffer *b = &self->buffer;
    PyArrayObject *pages;
    Keys ids;
    if (!PyArg_ParseTuple(args, "O!O&", &PyArray_Type, &pages, parse_keys, &ids) ||
        !has_rows_of(pages, b->frame_stride))
        return NULL;
    PyArrayObject *frames = zeros(ids.count, b->frame_size);
    Mark marks[MAX_LEAVES / 2];
    for (int64_t i = 0; frames && i < ids.count; i++) {
        int64_t id = ids.data[i], page = id >> ENTRY_BITS;
        bool is_sound = page >= 0 && page < PyArray_DIM(pages, 0);
        bool goes_on = i && ids.data[i - 1] >> ENTRY_BITS == page && ids.data[i - 1] <= id;
        for (int part = 0; is_sound && part < b->n_parts; part++) {
            char *to = (char *)PyArray_GETPTR1(frames, i) + b->parts[part].offset;
            if (!goes_on) marks[part] = (Mark){0};
            is_sound = decode_part(b, PyArray_GETPTR1(pages, page), &marks[part],
                                   (uint32_t)(id % PAGE_ENTRIES), part,
                                   goes_on ? to - b->frame_size : NULL, to);
        }
        if (!is_sound) {
            Py_DECREF(frames);
            return raise_error("FormatError", UNSOUND);
        }
    }
    return (PyObject *)frames;
}
