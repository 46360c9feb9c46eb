#pragma once

#include <unordered_map>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/composed/plan.h"

namespace dipu::backend {

// While it lives, the ops that this thread calls run as usual, and are also written into a plan.
// Views and allocations are not calls of the plan: only the tensors that they give are noted.
class PlanWriter {
 public:
  // Puts the dispatcher's hook in place. Called once, during the import.
  static void install();

  explicit PlanWriter(const PlanInputs& inputs);
  ~PlanWriter();
  PlanWriter(const PlanWriter&) = delete;
  PlanWriter& operator=(const PlanWriter&) = delete;

  // A composed op has just run as `plan` says. If it is a part of a plan that this thread is
  // writing, its calls can take its place there, which saves looking it up in each replay.
  static void offer(const c10::OperatorHandle& op, std::shared_ptr<const Plan> plan,
                    PlanInputs inputs);
  static bool is_active();

  // Nothing if the recipe has read a tensor's values, and so may act otherwise another time.
  std::optional<Plan> finish(const torch::jit::Stack& results);

 private:
  struct Slot {
    // It keeps the storage's address from being reused, and not its memory.
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    TensorSource first;  // The slot's own tensor.
    int64_t first_byte;
    size_t last_call;
  };

  struct Offer {
    c10::OperatorHandle op;
    std::shared_ptr<const Plan> plan;
    PlanInputs inputs;
  };

  static void intercept(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                        torch::jit::Stack* stack);
  [[nodiscard]] bool is_a_call(const c10::OperatorHandle& op, const torch::jit::Stack& stack) const;
  void run_and_write(const c10::OperatorHandle& op, torch::jit::Stack& stack);
  // These two are in inlining.cpp.
  [[nodiscard]] std::optional<std::vector<TensorSource>> sources_for(const Offer& offer,
                                                                     const PlannedCall& call,
                                                                     at::TensorList given) const;
  bool try_inline(const Offer& offer, const PlannedCall& call, at::TensorList given,
                  c10::ArrayRef<IValue> results);
  [[nodiscard]] std::optional<size_t> input_slot_of(const at::Tensor& tensor) const;
  [[nodiscard]] std::optional<size_t> slot_of(const at::Tensor& tensor) const;
  const TensorSource& add_slot(const at::Tensor& tensor, int64_t first_byte);
  PlannedValues describe(c10::ArrayRef<c10::IValue> values);

  const PlanInputs* inputs_;
  PlanWriter* outer_;
  Plan plan_;
  std::vector<Slot> slots_;
  std::unordered_map<const c10::StorageImpl*, size_t> slot_by_storage_;
  // Of a call that raised, and that the recipe has gone on without.
  std::vector<PlannedValues::Allocation> unclaimed_;
  std::optional<Offer> offer_;
  bool reads_values_ = false;
  c10::impl::IncludeDispatchKeyGuard hooked_;
};

}  // namespace dipu::backend
