/* Reads and writes runs of elements, so that a kernel has one loop for all floating dtypes and one
 * for all others. */
#ifndef ROWS_H_
#define ROWS_H_

#include <stdbool.h>
#include <string.h>

#include "dipu/vendor.h"

/* The most elements that a kernel holds at a time. */
enum { kBlock = 256 };

/* An element of a floating dtype is `real`. Any other is `integer`, or `bits` where it may wrap. */
typedef union Value {
  double real;
  int64_t integer;
  uint64_t bits;
} Value;

/* Elements that lie `step` bytes apart. */
typedef struct Row {
  char* start;
  int64_t step;
  int32_t dtype;
} Row;

static inline bool is_narrow(int32_t dtype) {
  return dtype == DIPU_FLOAT16 || dtype == DIPU_BFLOAT16;
}

static inline bool is_floating(int32_t dtype) {
  return dtype == DIPU_FLOAT32 || dtype == DIPU_FLOAT64 || is_narrow(dtype);
}

static inline int64_t item_bytes(int32_t dtype) {
  if (dtype == DIPU_FLOAT32 || dtype == DIPU_INT32) return 4;
  if (dtype == DIPU_FLOAT64 || dtype == DIPU_INT64) return 8;
  return dtype == DIPU_INT16 || is_narrow(dtype) ? 2 : 1;
}

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

/* The row that starts `place` elements after the tensor's first, and advances by `stride`. */
static inline Row row_of(const DipuTensor* tensor, int64_t place, int64_t stride) {
  const int64_t bytes = item_bytes(tensor->dtype);
  return (Row){(char*)tensor->storage + (tensor->offset + place) * bytes, stride * bytes,
               tensor->dtype};
}

/* The elements tensor[outer, :, inner]. */
static inline Row line_of(const DipuTensor* tensor, int64_t outer, int64_t inner) {
  const int64_t* strides = tensor->strides;
  return row_of(tensor, outer * strides[0] + inner * strides[2], strides[1]);
}

static inline char* element(Row row, int64_t index) { return row.start + index * row.step; }

static inline Row skip(Row row, int64_t count) {
  row.start = element(row, count);
  return row;
}

/* Keeps every bit. The two may be the same element. */
static inline void move_element(void* to, const void* from, int64_t bytes) {
  if (bytes == 4) {
    memmove(to, from, 4);
  } else if (bytes == 8) {
    memmove(to, from, 8);
  } else if (bytes == 2) {
    memmove(to, from, 2);
  } else {
    memmove(to, from, 1);
  }
}

void load(Row row, int64_t count, Value* values);
/* Rounds to the row's dtype, or wraps. */
void store(Row row, int64_t count, const Value* values);
/* Copies up to kBlock elements, from any dtype to any. */
void convert(Row from, int64_t count, Row to);

/* Room for one element of any dtype. */
typedef union Holder {
  float float32;
  double float64;
  uint16_t bits16;
  uint32_t bits32;
  uint64_t bits64;
} Holder;

/* `tensor` itself, or if it is a number on the host, a copy in `dtype` that lives in `holder`. */
DipuTensor operand_as(const DipuTensor* tensor, int32_t dtype, Holder* holder);

#endif /* ROWS_H_ */
