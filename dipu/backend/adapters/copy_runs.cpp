#include "dipu/backend/adapters/copy_runs.h"

#include <ATen/ExpandUtils.h>

#include <algorithm>

namespace dipu::backend {
namespace {

// Each run costs a call of the vendor's, which is worth it for a few, or for long ones.
constexpr int64_t kFewRuns = 32;
constexpr int64_t kLongRun = int64_t{64} << 10;

bool keeps_bytes(const Tensor& to, const Tensor& from) {
  return to.dtype() == from.dtype() && !to.is_quantized() && to.is_conj() == from.is_conj() &&
         to.is_neg() == from.is_neg();
}

bool fits_its_storage(const Tensor& tensor, int64_t span) {
  return (tensor.storage_offset() * tensor.itemsize()) + span <= tensor.storage().nbytes();
}

}  // namespace

std::optional<CopyRuns> CopyRuns::between(const Tensor& to, const Tensor& from) {
  if (to.numel() == 0 || !keeps_bytes(to, from) ||
      !at::is_expandable_to(from.sizes(), to.sizes())) {
    return std::nullopt;
  }
  const auto item = static_cast<int64_t>(to.itemsize());
  CopyRuns runs;
  auto& axes = runs.axes_;
  int64_t destination_span = item;
  int64_t source_span = item;
  for (int64_t dim = 0; dim < to.dim(); ++dim) {
    if (to.size(dim) == 1) continue;
    if (to.stride(dim) == 0) return std::nullopt;
    const int64_t source_dim = dim - (to.dim() - from.dim());
    const bool is_broadcast = source_dim < 0 || from.size(source_dim) == 1;
    const Axis axis{to.size(dim), to.stride(dim) * item,
                    is_broadcast ? 0 : from.stride(source_dim) * item};
    destination_span += (axis.count - 1) * axis.destination_step;
    source_span += (axis.count - 1) * axis.source_step;
    axes.push_back(axis);
  }
  if (!fits_its_storage(to, destination_span) || !fits_its_storage(from, source_span)) {
    return std::nullopt;
  }

  std::ranges::sort(axes, std::greater(), &Axis::destination_step);
  runs.run_bytes_ = item;
  while (!axes.empty() && axes.back().destination_step == runs.run_bytes_ &&
         axes.back().source_step == runs.run_bytes_) {
    runs.run_bytes_ *= axes.pop_back_val().count;
  }
  if (runs.run_bytes_ < kLongRun && to.numel() * item / runs.run_bytes_ > kFewRuns) {
    return std::nullopt;
  }

  runs.destination_ = static_cast<char*>(to.mutable_data_ptr());
  runs.source_ = static_cast<const char*>(from.const_data_ptr());
  if (to.device() == from.device() && runs.destination_ < runs.source_ + source_span &&
      runs.source_ < runs.destination_ + destination_span) {
    if (runs.destination_ != runs.source_ || !axes.empty()) return std::nullopt;
    runs.run_bytes_ = 0;  // A copy onto itself.
  }
  return runs;
}

void CopyRuns::visit_from(size_t axis, char* destination, const char* source, Visit visit) const {
  if (axis == axes_.size()) return visit(destination, source, run_bytes_);
  const auto [count, destination_step, source_step] = axes_[axis];
  for (int64_t i = 0; i < count; ++i) {
    visit_from(axis + 1, destination + (i * destination_step), source + (i * source_step), visit);
  }
}

}  // namespace dipu::backend
