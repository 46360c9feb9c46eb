// Sparse ops that need more than the plain fallback.
#include <ATen/core/grad_mode.h>
#include <ATen/ops/_sparse_mm_reduce_impl.h>

#include "dipu/backend/adapters/adapter.h"

namespace dipu::backend {
namespace {

// The CPU's kernel notes where its maxima came from only if it sees that a gradient is wanted, and
// backward reads that unchecked. A mirror never wants one.
std::tuple<Tensor, Tensor> reducing_product(const Tensor& sparse, const Tensor& dense,
                                            std::string_view reduction) {
  const at::AutoGradMode grad_mode(true);
  return at::_sparse_mm_reduce_impl(sparse, dense.clone().set_requires_grad(true), reduction);
}

void add_sparse_adapters(Adapters& adapters) {
  adapters.add<kOnCpu, reducing_product>(
      {"_sparse_mm_reduce_impl"},
      {.reason = "The CPU's kernel must be told to keep what the backward needs.",
       .kinds = {c10::DispatchKey::SparseCsr}});
}
const AdapterFile kSparseAdapters(add_sparse_adapters);

}  // namespace
}  // namespace dipu::backend
