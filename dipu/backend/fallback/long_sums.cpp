#include "dipu/backend/fallback/long_sums.h"

#include <algorithm>
#include <array>

#include "dipu/backend/base/arguments.h"
#include "dipu/backend/fallback/compound.h"

namespace dipu::backend {
namespace {

using enum LongSum::Along;

// For kernels with one accumulator.
constexpr int64_t kSerialTerms = int64_t{1} << 12;
// For those that models spend their time in. It is above any vocabulary's size.
constexpr int64_t kModelTerms = int64_t{1} << 18;
// float32 counts no further.
constexpr int64_t kCountedTerms = int64_t{1} << 24;

constexpr auto kLongSums = std::to_array<LongSum>({
    {"_addmm_activation", 1, kLastDim, kModelTerms},
    {"_batch_norm_with_update", 0, kAllButChannels, kModelTerms},
    {"_cdist_forward", 0, kLastDim, kSerialTerms},
    {"_log_softmax", 0, kDims, kModelTerms},
    {"_log_softmax_backward_data", 0, kDims, kModelTerms},
    {"_native_batch_norm_legit", 0, kAllButChannels, kModelTerms},
    {"_pdist_forward", 0, kLastDim, kSerialTerms},
    {"_softmax", 0, kDims, kModelTerms},
    {"_softmax_backward_data", 0, kDims, kModelTerms},
    {"_weight_norm_interface", 0, kAllButDim, kModelTerms},
    {"_weight_norm_interface_backward", 0, kAllButDim, kModelTerms},
    {"addbmm", 1, kLastDim, kModelTerms},
    {"addmm", 1, kLastDim, kModelTerms},
    {"addmv", 1, kLastDim, kModelTerms},
    {"baddbmm", 1, kLastDim, kModelTerms},
    {"batch_norm_backward", 1, kAllButChannels, kModelTerms},
    {"batch_norm_update_stats", 0, kAllButChannels, kModelTerms},
    {"bmm", 0, kLastDim, kModelTerms},
    {"dot", 0, kLastDim, kModelTerms},
    {"histc", 0, kDims, kCountedTerms},
    {"linalg__powsum", 0, kDims, kSerialTerms},
    {"linalg_vector_norm", 0, kDims, kSerialTerms},
    {"mm", 0, kLastDim, kModelTerms},
    {"multinomial", 0, kCategories, kSerialTerms},
    {"native_batch_norm", 0, kAllButChannels, kModelTerms},
    {"native_batch_norm_backward", 1, kAllButChannels, kModelTerms},
    {"native_layer_norm_backward", 0, kAllButLastDim, 2 * kModelTerms},
    {"norm", 0, kDims, kSerialTerms},
    {"prod", 0, kDims, kSerialTerms},
    {"renorm", 0, kAllButDim, kSerialTerms},
    {"segment_reduce", 0, kDims, kModelTerms},
    {"vdot", 0, kLastDim, kModelTerms},
});

// Of the dimensions that `dim` names, or 0 if it names none. The kernel raises for a bad one.
int64_t size_along(const at::Tensor& tensor, const c10::FunctionSchema& schema,
                   c10::ArrayRef<c10::IValue> arguments) {
  const std::optional<int> place = schema.argumentIndexWithName("dim");
  if (!place || arguments[*place].isNone()) return 0;
  const c10::IValue& given = arguments[*place];
  std::vector<int64_t> dims = given.isInt() ? std::vector{given.toInt()} : given.toIntVector();
  if (dims.empty()) return 0;
  int64_t size = 1;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    const auto is_it = [&](int64_t named) { return named == dim || named == dim - tensor.dim(); };
    if (std::ranges::any_of(dims, is_it)) size *= tensor.size(dim);
  }
  return size;
}

}  // namespace

bool LongSum::is_long(const c10::FunctionSchema& schema,
                      c10::ArrayRef<c10::IValue> arguments) const {
  const at::Tensor& tensor = arguments[summed].toTensor();
  if (!tensor.defined() || is_compound(tensor) || tensor.numel() <= most_terms) return false;
  if (along == kLastDim) return tensor.size(-1) > most_terms;
  if (along == kAllButLastDim) return tensor.numel() / tensor.size(-1) > most_terms;
  if (along == kCategories) {
    return arguments[1].toInt() > 1 && arguments[2].toBool() && tensor.size(-1) > most_terms;
  }
  if (along == kAllButChannels) {
    return tensor.dim() > 1 && tensor.stride(1) == 1 &&
           tensor.numel() / tensor.size(1) > most_terms;
  }
  const int64_t size = size_along(tensor, schema, arguments);
  return size == 0 || (along == kDims ? size : tensor.numel() / size) > most_terms;
}

const LongSum* long_sum_of(const c10::FunctionSchema& schema) {
  const auto* found = std::ranges::find(kLongSums, stem_of(schema), &LongSum::op);
  return found != kLongSums.end() ? found : nullptr;
}

}  // namespace dipu::backend
