/* Sums, products, maxima and minima along the middle dimension. */
#include <math.h>

#include "arithmetic.h"
#include "kernels.h"
#include "walk.h"

/* Combines `length` rows that lie `gap` bytes apart. Halving keeps a long sum exact. */
static void fold_rows(int64_t code, Row row, int64_t count, int64_t gap, int64_t length,
                      Value* totals) {
  if (length == 1) {
    load(row, count, totals);
    return;
  }
  Value others[kBlock];
  const int64_t half = length / 2;
  fold_rows(code, row, count, gap, half, totals);
  row.start += half * gap;
  fold_rows(code, row, count, gap, length - half, others);
  combine(code, row.dtype, count, totals, others);
}

/* Combines the elements of one line, also by halves. */
static Value fold_line(int64_t code, Row line, int64_t length) {
  if (length > kBlock) {
    Value total = fold_line(code, line, length / 2);
    const Value other = fold_line(code, skip(line, length / 2), length - length / 2);
    combine(code, line.dtype, 1, &total, &other);
    return total;
  }
  Value values[kBlock];
  load(line, length, values);
  for (; length > 1; length -= length / 2) {
    combine(code, line.dtype, length / 2, values, values + (length - length / 2));
  }
  return values[0];
}

DipuStatus run_reduce(const DipuCall* call, DipuError* error) {
  const int64_t code = call->arguments[0].integer;
  const DipuTensor* x = call->arguments[1].tensor;
  const DipuTensor* out = call->arguments[2].tensor;
  if (!can_reduce_by(code)) return decline(error, code, x);
  /* Driver: the library's reduction over dimension 1, with a total of float32 or wider. */
  const int64_t length = x->sizes[1];
  const int64_t gap = x->strides[1] * item_bytes(x->dtype);
  Walk walk;
  start_walk(&walk, 2, (const DipuTensor*[]){x, out});
  while (next_rows(&walk)) {
    const Row firsts = walk.rows[0];
    Value totals[kBlock];
    if (walk.count > 4 && (firsts.step < gap || length < 16)) { /* Reads neighbours together. */
      fold_rows(code, firsts, walk.count, gap, length, totals);
    } else {
      for (int64_t i = 0; i < walk.count; ++i) {
        totals[i] = fold_line(code, (Row){element(firsts, i), gap, x->dtype}, length);
      }
    }
    store(walk.rows[1], walk.count, totals);
  }
  return DIPU_OK;
}

/* Adds to `total`, and keeps in `lost` what its rounding drops. Gives the sum of both. */
static double add_exactly(double term, double* total, double* lost) {
  const double sum = *total + term;
  *lost += fabs(*total) >= fabs(term) ? (*total - sum) + term : (term - sum) + *total;
  *total = sum;
  return isfinite(sum) ? sum + *lost : sum;
}

static void scan_line(int64_t code, Row line, int64_t length, Row out) {
  Value total;
  double lost = 0;
  load(line, 1, &total);
  store(out, 1, &total);
  for (int64_t start = 1; start < length; start += kBlock) {
    const int64_t count = least(kBlock, length - start);
    Value values[kBlock];
    load(skip(line, start), count, values);
    for (int64_t i = 0; i < count; ++i) {
      if (code == DIPU_BINARY_ADD && is_floating(line.dtype)) {
        values[i].real = add_exactly(values[i].real, &total.real, &lost);
      } else {
        combine(code, line.dtype, 1, &total, &values[i]);
        values[i] = total;
      }
    }
    store(skip(out, start), count, values);
  }
}

DipuStatus run_scan(const DipuCall* call, DipuError* error) {
  const int64_t code = call->arguments[0].integer;
  const DipuTensor* x = call->arguments[1].tensor;
  const DipuTensor* out = call->arguments[2].tensor;
  if (!can_reduce_by(code)) return decline(error, code, x);
  /* Driver: the library's inclusive scan over dimension 1. */
  for (int64_t outer = 0; outer < x->sizes[0]; ++outer) {
    for (int64_t inner = 0; inner < x->sizes[2]; ++inner) {
      scan_line(code, line_of(x, outer, inner), x->sizes[1], line_of(out, outer, inner));
    }
  }
  return DIPU_OK;
}
