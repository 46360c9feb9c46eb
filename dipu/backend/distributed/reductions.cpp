// The plans that reduce, and how they make up for the types and reductions that a channel lacks.
#include <ATen/ops/add.h>
#include <ATen/ops/bitwise_and.h>
#include <ATen/ops/bitwise_or.h>
#include <ATen/ops/bitwise_xor.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/maximum.h>
#include <ATen/ops/minimum.h>
#include <ATen/ops/mul.h>

#include <algorithm>
#include <limits>

#include "dipu/backend/distributed/plan.h"

namespace dipu::backend::distributed {
namespace {

using c10::ScalarType;
using enum Combine;

constexpr int64_t kSignBit = std::numeric_limits<int64_t>::min();

bool is_bitwise(Combine combine) { return combine == kAnd || combine == kOr || combine == kXor; }

// The same, for bytes that are 0 or 1 and must stay so.
Combine for_bools(Combine combine) {
  if (combine == kSum || combine == kOr) return kMax;
  return combine == kProduct || combine == kAnd ? kMin : combine;
}

// A type whose reduction of the same bits gives the same bits.
ScalarType twin_of(ScalarType dtype) {
  if (dtype == at::kBool) return at::kByte;
  return dtype == at::kUInt64 ? at::kLong : c10::toRealValueType(dtype);
}

// The type itself if ATen computes in it, and then those that hold all of its values.
std::vector<ScalarType> carriers_of(ScalarType dtype) {
  if (dtype == at::kHalf || dtype == at::kBFloat16) return {dtype, at::kFloat};
  if (c10::isFloat8Type(dtype)) return {at::kFloat};
  if (c10::isFloatingType(dtype)) return {dtype};
  if (dtype == at::kUInt16) return {at::kInt, at::kLong};
  if (dtype == at::kUInt32 || dtype == at::kLong) return {at::kLong};
  return {dtype, at::kInt, at::kLong};
}

void combine_into(Tensor& result, const Tensor& one, const Tensor& other, Combine combine) {
  switch (combine) {
    case kSum:
    case kAverage:
      at::add_out(result, one, other);
      return;
    case kProduct:
      at::mul_out(result, one, other);
      return;
    case kMin:
      at::minimum_out(result, one, other);
      return;
    case kMax:
      at::maximum_out(result, one, other);
      return;
    case kAnd:
      at::bitwise_and_out(result, one, other);
      return;
    case kOr:
      at::bitwise_or_out(result, one, other);
      return;
    case kXor:
      at::bitwise_xor_out(result, one, other);
      return;
  }
}

// Only the first part may be the result itself.
void fold(Tensor result, const std::vector<Tensor>& parts, Combine combine) {
  if (parts.size() == 1) result.copy_(parts[0]);
  for (size_t i = 1; i < parts.size(); ++i) {
    combine_into(result, i == 1 ? parts[0] : result, parts[i], combine);
  }
}

void divide(const Tensor& sums, int count) {
  sums.is_floating_point() ? sums.div_(count) : sums.div_(count, "trunc");
}

}  // namespace

void check_reduction(ScalarType dtype, const Reduction& reduction) {
  const Combine combine = reduction.combine;
  const bool is_integer = c10::isIntegralType(dtype, /*includeBool=*/true);
  const bool is_complex = c10::isComplexType(dtype);
  const bool is_real = c10::isFloatingType(dtype) && dtype != at::kFloat4_e2m1fn_x2;
  TORCH_CHECK_TYPE(is_integer || is_real || is_complex, "Cannot reduce ", dtype, " tensors.");
  TORCH_CHECK_TYPE(!reduction.factor.defined() || !is_integer,
                   "ReduceOp.PREMUL_SUM takes floating-point tensors, but got ", dtype, ".");
  TORCH_CHECK_TYPE(combine != kAverage || (dtype != at::kBool && dtype != at::kUInt64),
                   "Cannot use ReduceOp.AVG with ", dtype, " tensors. Convert them first.");
  TORCH_CHECK_VALUE(!is_bitwise(combine) || is_integer,
                    "ReduceOp.BAND, BOR and BXOR take integer tensors, but got ", dtype, ".");
  TORCH_CHECK_VALUE(!is_complex || combine == kSum || combine == kAverage,
                    "Complex tensors can only be summed or averaged.");
}

void Plan::add_native_reduction(Step step) {
  const bool is_sharded = step.kind == Step::kReduceScatter;
  const bool is_fit = !step.destination.defined() ||
                      (is_sharded ? !Extent(step.destination).meets(Extent(step.source))
                                  : step.destination.is_same(step.source));
  if (!is_fit) {
    const Tensor result = step.destination;
    step.destination = result.new_empty(result.sizes());
    if (!is_sharded) step.source = step.destination.copy_(step.source);
    on_arrival([result, made = step.destination] { result.copy_(made); });
  }
  add_step(std::move(step));
}

void Plan::add_folded_reduction(const Step& step) {
  const Tensor& source = step.source;
  if (!step.destination.defined()) return add_transfer({source, step.root, /*is_sent=*/true});
  std::vector<Tensor> parts;
  if (step.kind == Step::kAllReduce) {
    // All ranks fold in the same order, so they round alike.
    const Tensor rows = source.new_empty({size_, source.numel()});
    gather_everywhere(rows.flatten(), source);
    parts = rows.unbind();
  } else {
    parts.push_back(source);
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      add_transfer({parts.emplace_back(source.new_empty(source.sizes())), peer, /*is_sent=*/false});
    }
  }
  on_arrival([step, parts] { fold(step.destination, parts, step.combine); });
}

void Plan::add_reduction(Step step, const Reduction& reduction, bool is_by_transfers) {
  if (step.source.numel() == 0) return;
  const ScalarType given = step.source.scalar_type();
  const ScalarType dtype = twin_of(given);
  Combine combine = given == at::kBool ? for_bools(reduction.combine) : reduction.combine;
  const bool is_average = combine == kAverage;
  const bool is_divided = is_average && (is_by_transfers || !c10::isFloatingType(dtype) ||
                                         !abilities_->can_reduce(dtype, kAverage));
  if (is_divided) combine = kSum;

  const std::vector<ScalarType> carriers = carriers_of(dtype);
  const auto found = std::ranges::find_if(carriers, [&](ScalarType each) {
    return !is_by_transfers && abilities_->can_reduce(each, combine);
  });
  const bool is_native = found != carriers.end();
  if (!is_native && step.kind == Step::kReduceScatter) {
    const std::vector<Tensor> pieces = step.source.chunk(size_);
    for (int root = 0; root < size_; ++root) {
      add_reduction(
          {Step::kReduce, pieces[root], root == rank_ ? step.destination : Tensor(), combine, root},
          reduction, /*is_by_transfers=*/true);
    }
    return;
  }
  const ScalarType carrier = is_native ? *found : carriers.front();

  // With the sign bit flipped, signed order is unsigned order.
  const bool is_flipped = given == at::kUInt64 && (combine == kMin || combine == kMax);
  // A sum of halves overflows long before their average does.
  const bool is_divided_first = is_divided && carrier == at::kHalf;
  const bool is_changed = is_flipped || is_divided_first || reduction.factor.defined();
  const bool is_in_place = step.destination.is_same(step.source);

  Tensor values = step.source.view(dtype);
  if (carrier != dtype || (is_changed && !is_in_place)) {
    values = values.to(carrier, /*non_blocking=*/false, /*copy=*/true);
  }
  if (reduction.factor.defined()) values.mul_(reduction.factor.reshape({}));
  if (is_divided_first) divide(values, size_);
  if (is_flipped) values.bitwise_xor_(kSignBit);

  Tensor result;
  if (step.destination.defined()) {
    const Tensor output = step.destination.view(dtype);
    result = is_in_place ? values : output;
    if (result.scalar_type() != carrier) result = values.new_empty(output.sizes());
    if (carrier != dtype) on_arrival([output, result] { output.copy_(result); });
    if (is_flipped) on_arrival([result] { result.bitwise_xor_(kSignBit); });
    if (is_divided && !is_divided_first) on_arrival([result, n = size_] { divide(result, n); });
  }
  step = {step.kind, values, result, combine, step.root};
  is_native ? add_native_reduction(step) : add_folded_reduction(step);
}

void Plan::all_reduce(const Tensor& tensor, const Reduction& reduction) {
  const Tensor flat = writing(tensor, /*is_also_read=*/true);
  add_reduction({Step::kAllReduce, flat, flat}, reduction, /*is_by_transfers=*/false);
}

void Plan::reduce(const Tensor& tensor, const Reduction& reduction, int root) {
  const Tensor flat = rank_ == root ? writing(tensor, /*is_also_read=*/true) : reading(tensor);
  add_reduction({Step::kReduce, flat, rank_ == root ? flat : Tensor(), reduction.combine, root},
                reduction, /*is_by_transfers=*/false);
}

void Plan::reduce_scatter(const Tensor& output, const Tensor& input, const Reduction& reduction) {
  const Tensor flat = writing(output);
  add_reduction({Step::kReduceScatter, reading(input), flat}, reduction,
                !abilities_->has_sharded_steps());
}

void Plan::reduce_scatter(const Tensor& output, at::TensorList inputs, const Reduction& reduction) {
  std::vector<Tensor> pieces;
  for (const Tensor& input : inputs) pieces.push_back(reading(input));
  const auto is_even = [&](const Tensor& piece) { return piece.numel() == output.numel(); };
  if (abilities_->has_sharded_steps() && std::ranges::all_of(pieces, is_even)) {
    return reduce_scatter(output, at::cat(pieces), reduction);
  }
  const Tensor flat = writing(output);
  for (int root = 0; root < size_; ++root) {
    add_reduction(
        {Step::kReduce, pieces[root], root == rank_ ? flat : Tensor(), reduction.combine, root},
        reduction, !abilities_->has_sharded_steps());
  }
}

}  // namespace dipu::backend::distributed
