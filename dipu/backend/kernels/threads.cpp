#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/from_blob.h>

#include "dipu/backend/kernels/call.h"

namespace dipu::backend {

// `at::parallel_for` is inline, so it has threads only in code built for the very OpenMP runtime
// that the wheel holds. An iterator's loop is libtorch's own. It walks bytes that nobody reads.
void parallel_for(int64_t count, int64_t grain,
                  void (*body)(void* context, int64_t begin, int64_t end), void* context) {
  if (count <= 0) return;
  grain = std::max<int64_t>(grain, 1);
  if (count <= grain || at::in_parallel_region() || at::get_num_threads() == 1) {
    return body(context, 0, count);
  }
  static char origin;
  const at::Tensor places = at::from_blob(&origin, {count}, at::kByte);
  at::TensorIterator iterator = at::TensorIteratorConfig().add_const_input(places).build();
  const auto loop = [&](char** data, const int64_t* /*strides*/, int64_t size, int64_t /*rows*/) {
    const int64_t begin = data[0] - &origin;
    body(context, begin, begin + size);
  };
  iterator.for_each(loop, grain);
}

}  // namespace dipu::backend
