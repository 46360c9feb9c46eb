// Writes the calls of a composed part's own plan in place of that part.
#include <algorithm>

#include "dipu/backend/base/arguments.h"
#include "dipu/backend/composed/plan_writer.h"
#include "dipu/backend/composed/signature.h"

namespace dipu::backend {

// Where the outer plan finds each input of the part's. Nothing if the part's plan might not suit
// every replay of the outer one. `given` are the tensors of `call`.
std::optional<std::vector<TensorSource>> PlanWriter::sources_for(const Offer& offer,
                                                                 const PlannedCall& call,
                                                                 at::TensorList given) const {
  const Plan& inner = *offer.plan;
  const auto resizes = [](const PlannedCall& each) {
    return each.op.hasTag(at::Tag::inplace_view);
  };
  if (offer.op != call.op || inner.calls.empty() || !inner.results.allocations.empty() ||
      std::ranges::any_of(inner.calls, resizes)) {
    return std::nullopt;
  }
  std::vector<TensorSource> sources;
  size_t next = 0;
  for (const Tensor& input : offer.inputs.tensors) {
    if (next == given.size() || !input.is_same(given[next])) {
      if (!input.is_cpu()) return std::nullopt;
      // A Scalar, which is fixed in the outer plan.
      sources.push_back({.constant = number_tensor(input.item())});
      continue;
    }
    const TensorSource& source = sources.emplace_back(call.arguments.tensors[next++]);
    // A calculated number may leave its class between replays.
    const bool may_vary = input.is_cpu() && !source.constant.defined();
    if (may_vary && (inner.needs_free_values || source.slot >= inputs_->tensors.size())) {
      return std::nullopt;
    }
  }
  const auto views_a_constant = [&](const TensorSource& each) {
    return each.is_view && each.slot < sources.size() && sources[each.slot].constant.defined();
  };
  const bool is_mappable = std::ranges::none_of(inner.calls, [&](const PlannedCall& each) {
    return std::ranges::any_of(each.arguments.tensors, views_a_constant);
  });
  return next == given.size() && is_mappable ? std::optional(sources) : std::nullopt;
}

bool PlanWriter::try_inline(const Offer& offer, const PlannedCall& call, at::TensorList given,
                            c10::ArrayRef<IValue> results) {
  const auto sources = sources_for(offer, call, given);
  if (!sources) return false;
  const Plan& inner = *offer.plan;
  const size_t first_call = plan_.calls.size();
  const size_t first_slot = slots_.size();
  const auto slot_for = [&](size_t temporary) { return first_slot + temporary - sources->size(); };
  slots_.resize(slot_for(inner.slot_count),
                {.storage = c10::weak_intrusive_ptr(c10::intrusive_ptr<c10::StorageImpl>())});

  const auto translate = [&](TensorSource& tensor) {
    if (tensor.constant.defined()) return;
    if (tensor.slot >= sources->size()) {
      tensor.slot = slot_for(tensor.slot);
    } else if (const TensorSource& outer = (*sources)[tensor.slot]; tensor.is_view) {
      tensor.slot = outer.slot;
      tensor.byte_offset += outer.byte_offset;
    } else {
      tensor = outer;
    }
    if (!tensor.constant.defined()) slots_[tensor.slot].last_call = plan_.calls.size();
  };
  const auto introduce = [&](TensorSource& tensor) {
    translate(tensor);
    slots_[tensor.slot].first = tensor;
  };
  for (PlannedCall each : inner.calls) {
    each.last_uses.clear();
    for (auto& allocation : each.arguments.allocations) introduce(allocation.tensor);
    std::ranges::for_each(each.arguments.tensors, translate);
    for (std::optional<TensorSource>& result : each.results) {
      if (result) introduce(*result);
    }
    plan_.calls.push_back(std::move(each));
  }
  auto& allocations = plan_.calls[first_call].arguments.allocations;
  allocations.insert(allocations.end(), call.arguments.allocations.begin(),
                     call.arguments.allocations.end());

  auto next = inner.results.tensors.begin();
  for (const IValue& result : results) {
    for_each_tensor(result, [&](const Tensor& tensor) {
      const TensorSource& source = *next++;
      if (source.constant.defined() || source.slot < sources->size()) return;
      Slot& slot = slots_[slot_for(source.slot)];
      slot.storage = tensor.storage().getWeakStorageImpl();
      slot.first_byte = (tensor.storage_offset() * tensor.element_size()) - source.byte_offset;
      slot_by_storage_.emplace(tensor.storage().unsafeGetStorageImpl(), slot_for(source.slot));
    });
  }
  return true;
}

}  // namespace dipu::backend
