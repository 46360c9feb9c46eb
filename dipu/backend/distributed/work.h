// The handle that a call of the process group returns.
#pragma once

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "dipu/backend/distributed/operation.h"

namespace dipu::backend::distributed {

class DiclWork final : public c10d::Work {
 public:
  DiclWork(int rank, c10d::OpType type, uint64_t number, std::shared_ptr<Operation> operation,
           std::vector<at::Tensor> results);

  [[nodiscard]] Operation& operation() const { return *operation_; }

  bool isCompleted() override { return operation_->stream() == nullptr || operation_->has_ended(); }
  bool isSuccess() const override { return !operation_->error(); }
  std::exception_ptr exception() const override { return operation_->error(); }
  int sourceRank() const override { return operation_->source_rank; }
  uint64_t getSequencenumber() const override { return number_; }
  std::vector<at::Tensor> result() override { return results_; }

  bool wait(Timeout timeout) override;
  void synchronize() override { wait(kNoTimeout); }
  void blockCurrentStream() override { wait(kNoTimeout); }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;

 private:
  uint64_t number_;
  std::shared_ptr<Operation> operation_;
  std::vector<at::Tensor> results_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

}  // namespace dipu::backend::distributed
