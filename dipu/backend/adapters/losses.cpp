// Losses that ATen treats differently for CUDA.
#include "dipu/backend/adapters/adapter.h"

namespace dipu::backend {
namespace {

template <typename Lengths>
bool has_no_library_ctc_loss(const Tensor& /*log_probs*/, const Tensor& /*targets*/,
                             Lengths /*input_lengths*/, Lengths /*target_lengths*/,
                             int64_t /*blank*/) {
  return false;
}

void add_loss_adapters(Adapters& adapters) {
  const Adapter how{.reason = "Neither cuDNN nor MIOpen is there."};
  for (const std::string op : {"_use_cudnn_ctc_loss", "_use_miopen_ctc_loss"}) {
    adapters.add<kOnDevice, has_no_library_ctc_loss<c10::IntArrayRef>>({op}, how);
    adapters.add<kOnDevice, has_no_library_ctc_loss<const Tensor&>>({op + ".Tensor"}, how);
  }
}
const AdapterFile kLossAdapters(add_loss_adapters);

}  // namespace
}  // namespace dipu::backend
