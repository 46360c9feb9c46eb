// Sparse ops that need more than the plain fallback.
#include <ATen/core/grad_mode.h>
#include <ATen/ops/_sparse_mm_reduce_impl.h>

#include "dipu/backend/fallback/widening.h"
#include "dipu/backend/ops/routes.h"

namespace dipu::backend {
namespace {

using at::Tensor;

// The CPU's kernel notes where its maxima came from only if it sees that a gradient is wanted, and
// backward reads that unchecked. A mirror never wants one.
std::tuple<Tensor, Tensor> reducing_product(const Tensor& sparse, const Tensor& dense,
                                            std::string_view reduction) {
  const at::AutoGradMode grad_mode(true);
  return at::_sparse_mm_reduce_impl(sparse, dense.clone().set_requires_grad(true), reduction);
}

}  // namespace

void add_sparse_routes(Routes& routes) {
  routes.on_cpu<reducing_product>("_sparse_mm_reduce_impl");
  routes.set_kinds("_sparse_mm_reduce_impl", {c10::DispatchKey::SparseCsr});
  for (const char* op : {"sparse_sampled_addmm", "sparse_sampled_addmm.out"}) {
    // The CPU refuses 16 bits with an error of its own, which the fallback does not retry.
    routes.on_cpu_boxed<always_widened>(op);
    routes.set_kinds(op, {c10::DispatchKey::SparseCsr});
  }
}

}  // namespace dipu::backend
