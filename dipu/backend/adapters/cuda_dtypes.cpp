// Dtypes that only CUDA's kernels take, besides the 16-bit ones that the fallback widens.
#include <ATen/ops/abs.h>
#include <ATen/ops/histc.h>
#include <ATen/ops/nansum.h>
#include <ATen/ops/sum.h>
#include <ATen/ops/trace.h>

#include "dipu/backend/adapters/adapter.h"
#include "dipu/backend/adapters/kernel_support.h"
#include "dipu/backend/fallback/widening.h"

namespace dipu::backend {
namespace {

bool is_whole(const Tensor& tensor) {
  return c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/false);
}

// Mixtures of experts count their tokens with it.
Tensor count_in_bins(const Tensor& input, int64_t bins, const at::Scalar& low,
                     const at::Scalar& high) {
  return at::histc(is_whole(input) ? input.to(at::kDouble) : input, bins, low, high)
      .to(input.scalar_type());
}

Tensor& count_in_bins_out(const Tensor& input, int64_t bins, const at::Scalar& low,
                          const at::Scalar& high, Tensor& out) {
  return is_whole(input) ? fill_out(out, count_in_bins(input, bins, low, high))
                         : at::histc_out(out, input, bins, low, high);
}

Tensor& magnitude_out(const Tensor& input, Tensor& out) {
  const bool is_bool = input.scalar_type() == at::kBool && out.scalar_type() == at::kBool;
  return is_bool ? fill_out(out, input) : at::abs_out(out, input);
}

Tensor sum_of_diagonal(const Tensor& input) {
  if (is_narrow(input.scalar_type()) && input.dim() == 2) {
    return widened(input.diagonal()).sum().to(input.scalar_type());
  }
  return at::trace(input.scalar_type() == at::kBool ? input.to(at::kLong) : input);
}

Tensor without_nans(const Tensor& input) { return input.masked_fill(input.isnan(), 0); }

Tensor sum_of_numbers(const Tensor& input, at::OptionalIntArrayRef dims, bool keeps_dims,
                      std::optional<at::ScalarType> dtype) {
  return input.is_complex() ? at::sum(without_nans(input), dims, keeps_dims, dtype)
                            : at::nansum(input, dims, keeps_dims, dtype);
}

Tensor& sum_of_numbers_out(const Tensor& input, at::OptionalIntArrayRef dims, bool keeps_dims,
                           std::optional<at::ScalarType> dtype, Tensor& out) {
  return input.is_complex() ? at::sum_out(out, without_nans(input), dims, keeps_dims, dtype)
                            : at::nansum_out(out, input, dims, keeps_dims, dtype);
}

void add_cuda_dtype_adapters(Adapters& adapters) {
  const Adapter how{.reason = "CUDA takes dtypes that the CPU's kernel refuses."};
  adapters.add<kOnCpu, magnitude_out>({"abs.out"}, how);
  adapters.add<kOnCpu, count_in_bins>({"histc"}, how);
  adapters.add<kOnCpu, count_in_bins_out>({"histc.out"}, how);
  adapters.add<kOnCpu, sum_of_numbers>({"nansum"}, how);
  adapters.add<kOnCpu, sum_of_numbers_out>({"nansum.out"}, how);
  adapters.add<kOnCpu, sum_of_diagonal>({"trace"}, {.reason = how.reason, .widens_itself = true});
}
const AdapterFile kCudaDtypeAdapters(add_cuda_dtype_adapters);

}  // namespace
}  // namespace dipu::backend
