/* The elementwise kernels that compute nothing. */
#include "kernels.h"
#include "walk.h"

static void copy_elements(const DipuTensor* source, const DipuTensor* out) {
  Walk walk;
  start_walk(&walk, 2, (const DipuTensor*[]){source, out});
  while (next_rows(&walk)) convert(walk.rows[0], walk.count, walk.rows[1]);
}

DipuStatus run_copy(const DipuCall* call, DipuError* error) {
  (void)error;
  /* Driver: a strided copy with a cast. */
  copy_elements(call->arguments[0].tensor, call->arguments[1].tensor);
  return DIPU_OK;
}

DipuStatus run_fill(const DipuCall* call, DipuError* error) {
  (void)error;
  const DipuTensor* out = call->arguments[1].tensor;
  Holder holder;
  const DipuTensor value = operand_as(call->arguments[0].tensor, out->dtype, &holder);
  /* Driver: pass the element in `holder` by value. */
  copy_elements(&value, out);
  return DIPU_OK;
}

DipuStatus run_iota(const DipuCall* call, DipuError* error) {
  (void)error;
  const DipuTensor* out = call->arguments[0].tensor;
  /* Driver: a range. */
  const Row row = row_of(out, 0, out->strides[0]);
  for (int64_t i = 0; i < out->sizes[0]; ++i) *(int64_t*)element(row, i) = i;
  return DIPU_OK;
}

DipuStatus run_where(const DipuCall* call, DipuError* error) {
  (void)error;
  const DipuTensor* condition = call->arguments[0].tensor;
  const DipuTensor* x = call->arguments[1].tensor;
  const DipuTensor* y = call->arguments[2].tensor;
  const DipuTensor* out = call->arguments[3].tensor;
  /* Driver: a select. Only the size of an element matters, not its dtype. */
  const int64_t bytes = item_bytes(out->dtype);
  Walk walk;
  start_walk(&walk, 4, (const DipuTensor*[]){condition, x, y, out});
  while (next_rows(&walk)) {
    for (int64_t i = 0; i < walk.count; ++i) {
      const Row chosen = walk.rows[*element(walk.rows[0], i) ? 1 : 2];
      move_element(element(walk.rows[3], i), element(chosen, i), bytes);
    }
  }
  return DIPU_OK;
}
