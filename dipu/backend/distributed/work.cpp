#include "dipu/backend/distributed/work.h"

#include <c10/core/StreamGuard.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "dipu/backend/base/identity.h"
#include "dipu/core/settings/settings.h"

namespace dipu::backend::distributed {
namespace {

bool waits_block_the_cpu() {
  static const bool is_on =
      settings().is_on("DICL_BLOCKING_WAIT") || settings().is_on("TORCH_NCCL_BLOCKING_WAIT");
  return is_on;
}

}  // namespace

DiclWork::DiclWork(int rank, c10d::OpType type, uint64_t number,
                   std::shared_ptr<Operation> operation, std::vector<at::Tensor> results)
    : Work(rank, type),
      number_(number),
      operation_(std::move(operation)),
      results_(std::move(results)) {}

bool DiclWork::wait(Timeout timeout) {
  operation_->wait(opType_ == c10d::OpType::BARRIER || waits_block_the_cpu(),
                   timeout > kNoTimeout ? std::optional(timeout) : std::nullopt);
  if (c10d::allow_inflight_collective_as_graph_input()) {
    c10d::unregister_work(c10::intrusive_ptr<Work>::reclaim_copy(this));
  }
  return true;
}

c10::intrusive_ptr<c10::ivalue::Future> DiclWork::getFuture() {
  Stream* stream = operation_->stream();
  c10::intrusive_ptr<c10::ivalue::Future> future;
  {
    const std::scoped_lock lock(mutex_);
    if (future_) return future_;
    std::vector<c10::Device> devices;
    if (stream != nullptr && stream->device().is_asynchronous()) {
      devices.push_back(label_of(stream->device()));
    }
    future = future_ =
        c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), devices);
  }
  if (stream == nullptr) {
    future->markCompleted(results_);
    return future;
  }
  operation_->on_settled([future, stream, results = results_](const std::exception_ptr& error) {
    if (error) return future->setError(error);
    // The future takes its order from the current stream.
    const c10::StreamGuard guard(to_torch(*stream));
    future->markCompleted(results);
  });
  return future;
}

}  // namespace dipu::backend::distributed
