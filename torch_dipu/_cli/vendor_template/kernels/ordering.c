/* The places of values along the middle dimension, by their order. */
#include <math.h>
#include <stdlib.h>

#include "kernels.h"
#include "rows.h"

/* An integer that is ordered as the value is, with the two zeros equal and NaN last. */
static int64_t key_of(Value value, int32_t dtype) {
  if (!is_floating(dtype)) return value.integer;
  if (isnan(value.real)) return INT64_MAX;
  return value.integer < 0 ? -(value.integer & INT64_MAX) : value.integer;
}

static int64_t place_of_extreme(Row line, int64_t length, bool is_minimum) {
  int64_t place = 0;
  int64_t greatest = INT64_MIN;
  for (int64_t start = 0; start < length; start += kBlock) {
    const int64_t count = least(kBlock, length - start);
    Value values[kBlock];
    load(skip(line, start), count, values);
    for (int64_t i = 0; i < count; ++i) {
      if (is_floating(line.dtype) && isnan(values[i].real)) return start + i;
      int64_t key = key_of(values[i], line.dtype);
      if (is_minimum) key = ~key; /* Reverses the order, and cannot overflow. */
      if (key > greatest) {
        greatest = key;
        place = start + i;
      }
    }
  }
  return place;
}

DipuStatus run_arg_reduce(const DipuCall* call, DipuError* error) {
  const int64_t code = call->arguments[0].integer;
  const DipuTensor* x = call->arguments[1].tensor;
  const DipuTensor* out = call->arguments[2].tensor;
  if (code != DIPU_BINARY_MAX && code != DIPU_BINARY_MIN) return decline(error, code, x);
  /* Driver: the library's argmax or argmin over dimension 1. */
  for (int64_t outer = 0; outer < x->sizes[0]; ++outer) {
    for (int64_t inner = 0; inner < x->sizes[2]; ++inner) {
      *(int64_t*)line_of(out, outer, inner).start =
          place_of_extreme(line_of(x, outer, inner), x->sizes[1], code == DIPU_BINARY_MIN);
    }
  }
  return DIPU_OK;
}

typedef struct Entry {
  int64_t key;
  int64_t place;
} Entry;

static int by_key_then_place(const void* first, const void* second) {
  const Entry* a = first;
  const Entry* b = second;
  if (a->key != b->key) return a->key < b->key ? -1 : 1;
  return (a->place > b->place) - (a->place < b->place);
}

static void sort_line(Row line, int64_t length, bool descends, Entry* entries, Row out) {
  for (int64_t i = 0; i < length; ++i) {
    Value value;
    load(skip(line, i), 1, &value);
    const int64_t key = key_of(value, line.dtype);
    entries[i] = (Entry){descends ? ~key : key, i};
  }
  qsort(entries, (size_t)length, sizeof(Entry), by_key_then_place);
  for (int64_t i = 0; i < length; ++i) *(int64_t*)element(out, i) = entries[i].place;
}

DipuStatus run_arg_sort(const DipuCall* call, DipuError* error) {
  const bool descends = call->arguments[0].integer != 0;
  const DipuTensor* x = call->arguments[1].tensor;
  const DipuTensor* out = call->arguments[2].tensor;
  const int64_t length = x->sizes[1];
  void* entries = NULL;
  const DipuStatus status = call->workspace(call, (size_t)length * sizeof(Entry), &entries, error);
  if (status != DIPU_OK) return status;
  /* Driver: the library's stable sort over dimension 1. */
  for (int64_t outer = 0; outer < x->sizes[0]; ++outer) {
    for (int64_t inner = 0; inner < x->sizes[2]; ++inner) {
      sort_line(line_of(x, outer, inner), length, descends, entries, line_of(out, outer, inner));
    }
  }
  return DIPU_OK;
}
