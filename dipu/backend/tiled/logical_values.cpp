
#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>

#include <algorithm>

#include "dipu/backend/base/arguments.h"
#include "dipu/backend/tiled/treatment.h"

namespace dipu::backend {
namespace {

struct StandIn {
  Tensor tiled;
  Tensor plain;
  bool is_written = false;
};

// Two names for one storage must see each other's writes, unless each has a gradient of its own.
bool may_share_stand_in(const Tensor& one, const Tensor& other) {
  return one.is_same(other) ||
         (one.is_alias_of(other) && one.sizes() == other.sizes() && one.dtype() == other.dtype() &&
          !is_differentiated(one) && !is_differentiated(other));
}

class StandIns {
 public:
  Tensor lend(const Tensor& tiled, bool is_read, bool is_written) {
    const auto known = std::ranges::find_if(
        lent_, [&](const StandIn& each) { return may_share_stand_in(each.tiled, tiled); });
    Tensor plain = known != lent_.end() ? known->plain : at::empty(tiled.sizes(), tiled.options());
    if (known == lent_.end() && is_read) plain.copy_(tiled);
    lent_.push_back({tiled, plain, is_written});
    return plain;
  }

  void write_back(const c10::OperatorHandle& op) const {
    for (const StandIn& each : lent_) {
      if (each.is_written) check_same_geometry(op, each.tiled, each.plain);
    }
    for (const StandIn& each : lent_) {
      if (each.is_written) each.tiled.copy_(each.plain);
    }
  }

  // An op that returns its argument returns the tiled one.
  [[nodiscard]] Tensor restore(Tensor&& result) const {
    const StandIn* found = nullptr;
    for (const StandIn& each : lent_) {
      if (each.plain.is_same(result) && (found == nullptr || !found->is_written)) found = &each;
    }
    if (found != nullptr) return found->tiled;
    return std::move(result);
  }

 private:
  std::vector<StandIn> lent_;
};

}  // namespace

bool is_differentiated(const Tensor& tensor) {
  return (tensor.requires_grad() && c10::GradMode::is_enabled()) ||
         tensor._fw_grad(/*level=*/0).defined();
}

void run_on_logical_values(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                           bool reads_first_argument) {
  const c10::FunctionSchema& schema = op.schema();
  const size_t count = schema.arguments().size();
  const size_t first = stack.size() - count;
  StandIns stand_ins;
  // The first argument comes last, in case another one reads the same tensor.
  for (size_t i = count; i-- > 0;) {
    convert_tensors(stack[first + i], [&](Tensor&& tensor) {
      if (tiling_of(tensor) == nullptr) return std::move(tensor);
      return stand_ins.lend(tensor, i > 0 || reads_first_argument,
                            is_written(schema, torch::jit::last(stack, count), i));
    });
  }
  op.callBoxed(stack);
  stand_ins.write_back(op);
  for (size_t i = first; i < stack.size(); ++i) {
    convert_tensors(stack[i],
                    [&](Tensor&& result) { return stand_ins.restore(std::move(result)); });
  }
}

}  // namespace dipu::backend
