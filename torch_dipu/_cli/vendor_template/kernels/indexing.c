/* Reads and writes a table at the places that an index names. */
#include <inttypes.h>

#include "arithmetic.h"
#include "kernels.h"
#include "walk.h"

/* Finds the element of `table` that each of the present indices names. The walk's first rows are
 * the table's, at index 0 of `dim`, and its second rows are the indices. */
static DipuStatus locate(const Walk* walk, const DipuTensor* table, int64_t dim, char** places,
                         DipuError* error) {
  const int64_t size = table->sizes[dim];
  const int64_t gap = table->strides[dim] * item_bytes(table->dtype);
  for (int64_t i = 0; i < walk->count; ++i) {
    const int64_t index = *(const int64_t*)element(walk->rows[1], i);
    /* Driver: queued work finds this out too late. Let `stream_finish` report it instead. */
    if (index < 0 || index >= size) {
      (void)snprintf(error->message, sizeof(error->message),
                     "index %" PRId64 " is out of bounds for a dimension of size %" PRId64, index,
                     size);
      return DIPU_INVALID;
    }
    places[i] = element(walk->rows[0], i) + index * gap;
  }
  return DIPU_OK;
}

DipuStatus run_gather(const DipuCall* call, DipuError* error) {
  const DipuTensor* table = call->arguments[0].tensor;
  const int64_t dim = call->arguments[1].integer;
  const DipuTensor* index = call->arguments[2].tensor;
  const DipuTensor* out = call->arguments[3].tensor;
  /* Driver: the library's gather. An index with strides of 0 looks up whole rows. */
  const int64_t bytes = item_bytes(out->dtype);
  Walk walk;
  start_walk_in_table(&walk, 3, (const DipuTensor*[]){table, index, out}, dim);
  while (next_rows(&walk)) {
    char* places[kBlock];
    const DipuStatus status = locate(&walk, table, dim, places, error);
    if (status != DIPU_OK) return status;
    for (int64_t i = 0; i < walk.count; ++i) {
      move_element(element(walk.rows[2], i), places[i], bytes);
    }
  }
  return DIPU_OK;
}

static void scatter_one(int64_t code, int32_t dtype, char* value, char* place) {
  if (code == DIPU_SCATTER_REPLACE) {
    move_element(place, value, item_bytes(dtype));
  } else if (code == DIPU_BINARY_ADD && dtype == DIPU_FLOAT32) { /* Gradients: the commonest. */
    *(float*)place += *(const float*)value;
  } else {
    Value total;
    Value term;
    load((Row){place, 0, dtype}, 1, &total);
    load((Row){value, 0, dtype}, 1, &term);
    combine(code, dtype, 1, &total, &term);
    store((Row){place, 0, dtype}, 1, &total);
  }
}

DipuStatus run_scatter(const DipuCall* call, DipuError* error) {
  const int64_t code = call->arguments[0].integer;
  const DipuTensor* values = call->arguments[1].tensor;
  const int64_t dim = call->arguments[2].integer;
  const DipuTensor* index = call->arguments[3].tensor;
  const DipuTensor* out = call->arguments[4].tensor;
  const bool can_total = can_reduce_by(code) && !is_narrow(out->dtype);
  if (code != DIPU_SCATTER_REPLACE && !can_total) return decline(error, code, out);
  /* Driver: the library's scatter. If it uses atomics, decline while `call->is_deterministic()`. */
  Walk walk;
  start_walk_in_table(&walk, 3, (const DipuTensor*[]){out, index, values}, dim);
  while (next_rows(&walk)) {
    char* places[kBlock];
    const DipuStatus status = locate(&walk, out, dim, places, error);
    if (status != DIPU_OK) return status;
    for (int64_t i = 0; i < walk.count; ++i) {
      scatter_one(code, out->dtype, element(walk.rows[2], i), places[i]);
    }
  }
  return DIPU_OK;
}
