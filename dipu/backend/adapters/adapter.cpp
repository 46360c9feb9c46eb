#include "dipu/backend/adapters/adapter.h"

#include <algorithm>

#include "dipu/backend/base/registrar.h"

namespace dipu::backend {

void Adapters::keep(const std::vector<std::string>& ops, const Adapter& adapter) {
  for (const std::string& name : ops) {
    if (const auto op = find_op("aten::" + name)) by_op_.insert_or_assign(*op, adapter);
  }
}

const Adapter* Adapters::find(const c10::OperatorHandle& op, c10::DispatchKey kind) const {
  const auto found = by_op_.find(op);
  return found != by_op_.end() && std::ranges::count(found->second.kinds, kind) > 0 ? &found->second
                                                                                    : nullptr;
}

const Adapters& adapters() {
  static const auto* const all = [] {
    auto* made = new Adapters;
    for (const auto add : {add_attention_adapters,        add_contiguous_only_adapters,
                           add_convolution_adapters,      add_copy_adapters,
                           add_cuda_dtype_adapters,       add_cuda_result_adapters,
                           add_dropout_adapters,          add_fft_adapters,
                           add_integer_division_adapters, add_loss_adapters,
                           add_matmul_adapters,           add_matmul_out_dtype_adapters,
                           add_narrow_draw_adapters,      add_narrow_lookup_adapters,
                           add_normalization_adapters,    add_nvidia_attention_adapters,
                           add_recurrent_adapters,        add_redirect_adapters,
                           add_rms_norm_adapters,         add_softmax_adapters,
                           add_sparse_adapters,           add_storage_adapters,
                           add_stub_caller_adapters,      add_sync_batch_norm_adapters,
                           add_wide_composite_adapters}) {
      add(*made);
    }
    return made;
  }();
  return *all;
}

}  // namespace dipu::backend
