#include <ATen/ops/set_ops.h>
#include <c10/core/Contiguity.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/accumulate.h>

#include <utility>

#include "dipu/backend/base/arguments.h"
#include "dipu/backend/tiled/tiled_tensor.h"
#include "dipu/backend/tiled/treatment.h"

namespace dipu::backend {
namespace {

// The op that the program called, while it decomposes into others.
thread_local const c10::OperatorHandle* outermost_view = nullptr;

[[noreturn]] void refuse(const std::string& op, const Tiling& tiling) {
  TORCH_CHECK(false, op, " would change the geometry of a tensor of shape ",
              c10::IntArrayRef(tiling.logical_sizes), ", but view ops do not support ",
              name_of(tiling.format), ": strides cannot describe a tiled format. ", kCastBack);
}

bool covers_whole(const Tiling& tiling, c10::ScalarType dtype, int64_t offset,
                  c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  const bool is_logical = dtype == tiling.dtype && sizes.equals(tiling.logical_sizes);
  const bool is_flat = sizes.size() == 1 && tiling.logical_bytes % c10::elementSize(dtype) == 0 &&
                       std::cmp_equal(sizes[0], tiling.logical_bytes / c10::elementSize(dtype));
  if (offset != 0 || !(is_logical || is_flat)) return false;
  return strides.empty() ||
         (strides.size() == sizes.size() &&
          c10::_compute_contiguous<int64_t>(sizes, strides, c10::multiply_integers(sizes)));
}

}  // namespace

void check_same_geometry(const c10::OperatorHandle& op, const Tensor& tiled, const Tensor& view) {
  const bool is_same = !view.is_nested() && view.sizes() == tiled.sizes() && view.is_contiguous() &&
                       view.storage_offset() == 0 && view.dtype() == tiled.dtype() &&
                       !view.is_conj() && !view.is_neg();
  if (!is_same) refuse(c10::toString(op.operator_name()), *tiling_of(tiled));
}

void run_view(const c10::OperatorHandle& op, c10::DispatchKeySet below, torch::jit::Stack& stack) {
  const c10::OperatorHandle* const outer = outermost_view;
  const auto restore = c10::make_scope_exit([outer] { outermost_view = outer; });
  const c10::OperatorHandle& named = outer != nullptr ? *outer : op;
  outermost_view = &named;

  const size_t first = stack.size() - op.schema().arguments().size();
  std::vector<Tensor> bases;
  for (size_t i = first; i < stack.size(); ++i) {
    for_each_tensor(stack[i], [&](const Tensor& tensor) {
      if (tiling_of(tensor) != nullptr) bases.push_back(tensor);
    });
  }
  op.redispatchBoxed(below, &stack);
  for (size_t i = first; i < stack.size(); ++i) {
    for_each_tensor(stack[i], [&](const Tensor& result) {
      for (const Tensor& base : bases) {
        if (!result.has_storage() || !result.is_alias_of(base)) continue;
        check_same_geometry(named, base, result);
        match_key_to_storage(result);
      }
    });
  }
}

Tensor& set_storage_checked(c10::DispatchKeySet keys, Tensor& self, c10::Storage storage,
                            c10::SymInt offset, c10::SymIntArrayRef sizes,
                            c10::SymIntArrayRef strides) {
  const Tiling* tiling = tiling_of(storage);
  if (tiling != nullptr &&
      !covers_whole(*tiling, self.scalar_type(), offset.expect_int(),
                    C10_AS_INTARRAYREF_SLOW(sizes), C10_AS_INTARRAYREF_SLOW(strides))) {
    refuse("aten::set_", *tiling);
  }
  const c10::DispatchKeySet below(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
  at::_ops::set__source_Storage_storage_offset::redispatch(keys & below, self, std::move(storage),
                                                           std::move(offset), sizes, strides);
  match_key_to_storage(self);
  return self;
}

}  // namespace dipu::backend
