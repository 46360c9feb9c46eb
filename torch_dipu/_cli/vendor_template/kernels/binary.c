/* Functions of two elements. */
#include "arithmetic.h"
#include "kernels.h"
#include "walk.h"

DipuStatus run_binary(const DipuCall* call, DipuError* error) {
  const int64_t code = call->arguments[0].integer;
  const DipuTensor* x = call->arguments[1].tensor;
  const DipuTensor* out = call->arguments[3].tensor;
  if (!can_combine(code, x->dtype)) return decline(error, code, x);
  Holder holder;
  const int32_t number_dtype = is_narrow(x->dtype) ? DIPU_FLOAT32 : x->dtype;
  const DipuTensor y = operand_as(call->arguments[2].tensor, number_dtype, &holder);
  /* Driver: the library's function for `code`, in its form for two tensors or for a number. */
  Walk walk;
  start_walk(&walk, 3, (const DipuTensor*[]){x, &y, out});
  while (next_rows(&walk)) {
    Value xs[kBlock];
    Value ys[kBlock];
    load(walk.rows[0], walk.count, xs);
    load(walk.rows[1], walk.count, ys);
    combine(code, x->dtype, walk.count, xs, ys);
    store(walk.rows[2], walk.count, xs);
  }
  return DIPU_OK;
}

/* How two values stand to each other. With a NaN they are unordered. */
enum { kUnordered, kLess, kEqual, kGreater, kOrders };
#define ORDER(a, b) (kLess * ((a) < (b)) + kEqual * ((a) == (b)) + kGreater * ((a) > (b)))

static const bool kHolds[][kOrders] = {
    [DIPU_COMPARE_EQ] = {[kEqual] = true},
    [DIPU_COMPARE_NE] = {[kUnordered] = true, [kLess] = true, [kGreater] = true},
    [DIPU_COMPARE_LT] = {[kLess] = true},
    [DIPU_COMPARE_LE] = {[kLess] = true, [kEqual] = true},
    [DIPU_COMPARE_GT] = {[kGreater] = true},
    [DIPU_COMPARE_GE] = {[kEqual] = true, [kGreater] = true},
};

DipuStatus run_compare(const DipuCall* call, DipuError* error) {
  const int64_t code = call->arguments[0].integer;
  const DipuTensor* x = call->arguments[1].tensor;
  const DipuTensor* out = call->arguments[3].tensor;
  if (code < DIPU_COMPARE_EQ || code > DIPU_COMPARE_GE) return decline(error, code, x);
  Holder holder;
  const DipuTensor y = operand_as(call->arguments[2].tensor, x->dtype, &holder);
  /* Driver: the library's comparison for `code`. */
  const bool is_real = is_floating(x->dtype);
  Walk walk;
  start_walk(&walk, 3, (const DipuTensor*[]){x, &y, out});
  while (next_rows(&walk)) {
    Value xs[kBlock];
    Value ys[kBlock];
    load(walk.rows[0], walk.count, xs);
    load(walk.rows[1], walk.count, ys);
    for (int64_t i = 0; i < walk.count; ++i) {
      const int order =
          is_real ? ORDER(xs[i].real, ys[i].real) : ORDER(xs[i].integer, ys[i].integer);
      xs[i].integer = kHolds[code][order];
    }
    store(walk.rows[2], walk.count, xs);
  }
  return DIPU_OK;
}
