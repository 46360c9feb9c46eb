#pragma once

#include <ATen/MemoryOverlap.h>

#include <numeric>

#include "dipu/backend/distributed/process_group.h"
#include "dipu/backend/distributed/work.h"

namespace dipu::backend::distributed {

// Gathers one call, and checks it before any rank is waited for.
class ProcessGroupDicl::Request {
 public:
  template <typename CallOptions>
  Request(ProcessGroupDicl& owner, const char* name, c10d::OpType type, const CallOptions& options)
      : owner_(&owner), type_(type), is_async_(options.asyncOp) {
    call.name = name;
    call.timeout = options.timeout > kNoTimeout ? options.timeout : owner.timeout();
  }

  ~Request() {
    try {
      if (!is_submitted_) owner_->group_->drop_block();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): another is on its way.
    }
  }
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  template <typename... Parts>
  void require(bool is_met, const Parts&... parts) const {
    TORCH_CHECK_VALUE(is_met, name(), ": ", parts...);
  }

  template <typename Item>
  [[nodiscard]] const Item& only(const std::vector<Item>& items) const {
    require(items.size() == 1, "expected one tensor or list, but got ", items.size(),
            ". Use a process for each device.");
    return items[0];
  }

  template <typename Item>
  [[nodiscard]] std::vector<Item> one_per_rank(const std::vector<Item>& items) const {
    require(std::cmp_equal(items.size(), owner_->size_),
            "expected a list with one item for each of ", owner_->size_, " ranks, but got ",
            items.size(), ".");
    return items;
  }

  [[nodiscard]] int rank(int64_t given) const {
    require(given >= 0 && given < owner_->size_, "invalid rank ", given, " in a group of ",
            owner_->size_, ".");
    return static_cast<int>(given);
  }

  // The output has the input's type, and `multiple` / `divisor` times its elements.
  void match(const Tensor& output, const Tensor& input, int multiple = 1, int divisor = 1) const {
    match_type(output, input);
    require(output.numel() * divisor == input.numel() * multiple, "an input of ", input.numel(),
            " elements does not fit an output of ", output.numel(), " in a group of ",
            owner_->size_, ".");
  }

  void match_type(const Tensor& output, const Tensor& input) const {
    TORCH_CHECK_TYPE(output.scalar_type() == input.scalar_type(), name(),
                     ": the output and the input must have the same type, but got ",
                     output.scalar_type(), " and ", input.scalar_type(), ".");
  }

  // The elements of each rank's piece, from its rows.
  [[nodiscard]] std::vector<int64_t> counts(const Tensor& tensor, std::vector<int64_t> rows) const {
    require(tensor.dim() > 0, "a tensor with no dimensions cannot be split.");
    const int64_t all = tensor.size(0);
    if (rows.empty()) {
      require(all % owner_->size_ == 0, all, " rows do not divide equally among ", owner_->size_,
              " ranks.");
      rows.assign(owner_->size_, all / owner_->size_);
    }
    const auto is_possible = [&](int64_t each) { return each >= 0 && each <= all; };
    require(std::ranges::all_of(one_per_rank(rows), is_possible) &&
                std::reduce(rows.begin(), rows.end()) == all,
            "the split sizes ", c10::IntArrayRef(rows), " do not add up to ", all, " rows.");
    for (int64_t& each : rows) each *= all > 0 ? tensor.numel() / all : 0;
    return rows;
  }

  Tensor reads(const Tensor& tensor) {
    check_dense(tensor);
    call.inputs.push_back(tensor);
    return tensor;
  }

  Tensor writes(const Tensor& tensor) {
    check_dense(tensor);
    at::assert_no_internal_overlap(tensor);
    call.outputs.push_back(tensor);
    return tensor;
  }

  Reduction reduces(const Tensor& tensor, const c10d::ReduceOp& op) {
    Reduction reduction = reduction_of(op);
    check_reduction(tensor.scalar_type(), reduction);
    if (reduction.factor.defined() && !reduction.factor.is_cpu()) reads(reduction.factor);
    return reduction;
  }

  void add(std::function<void(Plan&)> part) { call.parts.push_back(std::move(part)); }

  void add_send(const Tensor& tensor, int peer, int tag = kCollectiveTag) {
    add([tensor = reads(tensor), peer, tag](Plan& plan) { plan.send(tensor, peer, tag); });
  }

  void add_receive(const Tensor& tensor, int peer, int tag = kCollectiveTag) {
    add([tensor = writes(tensor), peer, tag](Plan& plan) { plan.receive(tensor, peer, tag); });
  }

  void add_all_gather(const Tensor& output, const Tensor& input) {
    match(writes(output), reads(input), owner_->size_);
    add([=](Plan& plan) { plan.all_gather(output, input); });
  }

  void add_reduce_scatter(const Tensor& output, const Tensor& input, const c10d::ReduceOp& op) {
    match(writes(output), reads(input), 1, owner_->size_);
    add([output, input, reduction = reduces(input, op)](Plan& plan) {
      plan.reduce_scatter(output, input, reduction);
    });
  }

  WorkPointer submit() {
    Tensors results = call.outputs.empty() ? call.inputs : call.outputs;
    is_submitted_ = true;
    auto work =
        c10::make_intrusive<DiclWork>(owner_->rank_, type_, ++owner_->calls_,
                                      owner_->group_->submit(std::move(call)), std::move(results));
    if (!is_async_) work->wait(kNoTimeout);
    return work;
  }

  Call call{};

 private:
  static Reduction reduction_of(const c10d::ReduceOp& op) {
    const auto* const found = std::ranges::find(kReduceOps, op.op_);
    if (found != kReduceOps.end()) return {static_cast<Combine>(found - kReduceOps.begin())};
    TORCH_CHECK_VALUE(op.op_ == c10d::ReduceOp::PREMUL_SUM && op.supplement_,
                      "Unknown ReduceOp, or PREMUL_SUM without its factor.");
    const auto& given = static_cast<const c10d::NCCLPreMulSumSupplement&>(*op.supplement_);
    return {Combine::kSum, given.tensor_factor.defined()
                               ? given.tensor_factor
                               : at::scalar_tensor(given.double_factor, at::kDouble)};
  }

  [[nodiscard]] std::string_view name() const { return call.name; }

  void check_dense(const Tensor& tensor) const {
    require(tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_quantized(),
            "expected dense tensors.");
  }

  ProcessGroupDicl* owner_;
  c10d::OpType type_;
  bool is_async_;
  bool is_submitted_ = false;
};

}  // namespace dipu::backend::distributed
