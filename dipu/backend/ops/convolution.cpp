// Convolution picks among NVIDIA's kernels for CUDA tensors, so the fallback takes it whole.
#include "dipu/backend/ops/routes.h"

namespace dipu::backend {
namespace {

using at::Tensor;

bool no_cudnn_ctc_loss(const Tensor& /*log_probs*/, const Tensor& /*targets*/,
                       c10::IntArrayRef /*input_lengths*/, c10::IntArrayRef /*target_lengths*/,
                       int64_t /*blank*/) {
  return false;
}

bool no_cudnn_ctc_loss_for_tensors(const Tensor& /*log_probs*/, const Tensor& /*targets*/,
                                   const Tensor& /*input_lengths*/,
                                   const Tensor& /*target_lengths*/, int64_t /*blank*/) {
  return false;
}

}  // namespace

void add_convolution_routes(Routes& routes) {
  routes.whole_on_cpu("convolution");
  routes.whole_on_cpu("_convolution");
  routes.whole_on_cpu("convolution_backward");
  for (const std::string library : {"cudnn", "miopen"}) {
    routes.on_device<no_cudnn_ctc_loss>("_use_" + library + "_ctc_loss");
    routes.on_device<no_cudnn_ctc_loss_for_tensors>("_use_" + library + "_ctc_loss.Tensor");
  }
}

}  // namespace dipu::backend
