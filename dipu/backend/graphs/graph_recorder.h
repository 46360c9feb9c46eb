#pragma once

#include "dipu/backend/base/recorder.h"

namespace dipu::backend {

// calls.cpp has the methods for calls, and session.cpp those for streams and events.
class GraphRecorder final : public Recorder {
 public:
  bool captures(const Stream& stream) override;
  void refuse(const Stream& stream, std::string_view what) override;
  void refuse(const Device& device, std::string_view what) override;
  void record_call(const c10::OperatorHandle& op, Stream& stream, torch::jit::Stack& stack,
                   Overload overload) override;
  bool try_record_copy(const at::Tensor& to, const at::Tensor& from, bool non_blocking) override;
  void record_move(Stream& stream, const c10::StorageImpl& storage, void* memory,
                   size_t bytes) override;
  bool try_record_event(const Event& event, const Stream& stream) override;
  bool try_record_wait(const Event& event, const Stream& stream) override;
  void require_waitable(const Event& event) override;
  void require_timed(const Event& event) override;
  void forget(const Event* event) noexcept override;
};

}  // namespace dipu::backend
