// Fourier transforms. cuFFT leaves its results in an order of its own.
#include <ATen/WrapDimUtils.h>

#include <algorithm>
#include <numeric>

#include "dipu/backend/adapters/adapter.h"
#include "dipu/backend/adapters/kernel_support.h"

namespace dipu::backend {
namespace {

using Dims = std::vector<int64_t>;

constexpr size_t kDimsPerPass = 3;

// The order of a tensor's dimensions in memory, outermost first, as cuFFT's passes change it.
class MemoryOrder {
 public:
  explicit MemoryOrder(const Tensor& tensor) : order_(tensor.dim()) {
    make_contiguous();
    std::ranges::sort(order_, {}, [&](int64_t dim) { return std::pair(-tensor.stride(dim), dim); });
  }

  void make_contiguous() { std::iota(order_.begin(), order_.end(), 0); }

  // A pass leaves the dimensions that it transforms innermost.
  void pass(c10::IntArrayRef dims) {
    for (const int64_t dim : dims) {
      std::erase(order_, dim);
      order_.push_back(dim);
    }
  }

  // Complex dimensions are taken from the innermost outwards.
  void complex_passes(Dims dims) {
    while (!dims.empty()) {
      std::ranges::sort(dims, {}, [&](int64_t dim) { return std::ranges::find(order_, dim); });
      const size_t left = dims.size() - std::min(kDimsPerPass, dims.size());
      pass(c10::IntArrayRef(dims).slice(left));
      dims.resize(left);
    }
  }

  [[nodiscard]] Tensor arrange(const Tensor& values) const {
    Dims inverse(order_.size());
    for (size_t place = 0; place < order_.size(); ++place) inverse[order_[place]] = place;
    return values.permute(order_).contiguous().permute(inverse);
  }

 private:
  Dims order_;
};

bool takes_one_pass(const Dims& dims) {
  return dims.size() <= kDimsPerPass && !(dims.size() >= 2 && dims[0] == 0 && dims[1] == 1);
}

MemoryOrder order_of_result(const Tensor& input, const Tensor& result, const Dims& dims) {
  MemoryOrder order(input);
  if (input.is_complex() && result.is_complex()) {
    order.complex_passes(dims);
  } else if (takes_one_pass(dims)) {
    if (input.is_complex()) order.make_contiguous();
    order.pass(dims);
  } else {
    if (!input.is_complex()) order.pass(dims.back());
    order.complex_passes({dims.begin(), dims.end() - 1});
    if (input.is_complex()) order.pass(dims.back());
  }
  return order;
}

void transform(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const NamedArguments arguments(op, *stack);
  op.redispatchBoxed(keys, stack);
  const Tensor input = arguments.tensor("self");
  Dims dims = arguments["dim"].toIntVector();
  at::maybe_wrap_dims(dims, input.dim());
  Tensor& result = result_at(op, *stack, 0);
  result = order_of_result(input, result, dims).arrange(result);
}

void add_fft_adapters(Adapters& adapters) {
  adapters.add<kOnCpu, transform>({"_fft_c2c", "_fft_c2r", "_fft_r2c"},
                                  {.reason = "cuFFT has other dtypes and strides than the CPU."});
}
const AdapterFile kFftAdapters(add_fft_adapters);

}  // namespace
}  // namespace dipu::backend
