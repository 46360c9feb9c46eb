// The back end that PyTorch knows as "dicl" and "nccl". It checks arguments, and leaves the rest to
// a Group. Its headers are slow to compile, so few files should include this one.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "dipu/backend/base/torch_release.h"
#include "dipu/backend/distributed/group.h"

namespace dipu::backend::distributed {

class ProcessGroupDicl final : public c10d::Backend {
 public:
  using Tensors = std::vector<at::Tensor>;
  using Lists = std::vector<Tensors>;
  using WorkPointer = c10::intrusive_ptr<c10d::Work>;
  using StorePointer = c10::intrusive_ptr<c10d::Store>;

  static constexpr Timeout kDefaultTimeout = std::chrono::minutes(10);

  struct Options final : Backend::Options {
    explicit Options(bool is_urgent = false)
        : Backend::Options("nccl", kDefaultTimeout), is_high_priority_stream(is_urgent) {}
#if DIPU_TORCH_AT_LEAST(2, 14)
    c10::intrusive_ptr<Backend::Options> clone() const override {
      return c10::make_intrusive<Options>(*this);
    }
#endif
    bool is_high_priority_stream;
  };

  ProcessGroupDicl(StorePointer store, int rank, int size, const Options& options);
  // The device's side of a "gloo" group. It keeps Gloo's name and tags.
  explicit ProcessGroupDicl(c10::intrusive_ptr<Backend> gloo);

  [[nodiscard]] Group& group() const { return *group_; }
  [[nodiscard]] const StorePointer& store() const { return store_; }
  [[nodiscard]] Timeout timeout() const { return options_->timeout; }
  [[nodiscard]] uint64_t split_count() const { return split_count_; }

  const std::string getBackendName() const override;
  c10::intrusive_ptr<Backend::Options> getBackendOptions() override { return options_; }
  bool supportsSplitting() const override { return true; }
  bool supportsCoalescing() const override { return true; }
  void setTimeout(Timeout timeout) override;
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return calls_; }
  c10d::ErrorType getError() override;

  void eagerConnectSingleDevice(at::Device device) override;
  c10::intrusive_ptr<Backend> split(const StorePointer& store, const std::vector<int>& ranks,
                                    const c10::intrusive_ptr<Backend::Options>& options) override;
  void shutdown() override { group_->close(); }
  void abort() override { group_->abort(); }

  void startCoalescing() override { group_->begin_block(); }
  WorkPointer endCoalescing() override;

  WorkPointer broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override;
  WorkPointer allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  WorkPointer allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    return allreduce(tensors, options);
  }
  WorkPointer allreduce_coalesced(Tensors& tensors,
                                  const c10d::AllreduceCoalescedOptions& options) override;
  WorkPointer reduce(Tensors& tensors, const c10d::ReduceOptions& options) override;

  WorkPointer allgather(Lists& outputs, Tensors& inputs,
                        const c10d::AllgatherOptions& options) override;
  WorkPointer allgather_coalesced(Lists& outputs, Tensors& inputs,
                                  const c10d::AllgatherOptions& options) override;
  WorkPointer _allgather_base(at::Tensor& output, at::Tensor& input,
                              const c10d::AllgatherOptions& options) override;
  WorkPointer allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                              const c10d::AllgatherOptions& options) override;

  WorkPointer reduce_scatter(Tensors& outputs, Lists& inputs,
                             const c10d::ReduceScatterOptions& options) override;
  WorkPointer _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                   const c10d::ReduceScatterOptions& options) override;
  WorkPointer reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                              const c10d::ReduceScatterOptions& options) override;

  WorkPointer gather(Lists& outputs, Tensors& inputs, const c10d::GatherOptions& options) override;
#if DIPU_TORCH_AT_LEAST(2, 14)
  WorkPointer gather_single(at::Tensor& output, at::Tensor& input,
                            const c10d::GatherOptions& options) override;
#endif
  WorkPointer scatter(Tensors& outputs, Lists& inputs,
                      const c10d::ScatterOptions& options) override;
  WorkPointer alltoall_base(at::Tensor& output, at::Tensor& input,
                            std::vector<int64_t>& output_splits, std::vector<int64_t>& input_splits,
                            const c10d::AllToAllOptions& options) override;
  WorkPointer alltoall(Tensors& outputs, Tensors& inputs,
                       const c10d::AllToAllOptions& options) override;

  WorkPointer send(Tensors& tensors, int peer, int tag) override;
  WorkPointer recv(Tensors& tensors, int peer, int tag) override;
  WorkPointer recvAnysource(Tensors& tensors, int tag) override;

  WorkPointer barrier(const c10d::BarrierOptions& options) override;
  void monitoredBarrier(const c10d::BarrierOptions& options, bool waits_for_all) override;

 private:
  class Request;

  WorkPointer message(Tensors& tensors, Link link, c10d::OpType type);
  [[nodiscard]] c10::Device barrier_device(const c10d::BarrierOptions& options) const;

  StorePointer store_;
  c10::intrusive_ptr<Backend> gloo_;  // Only in a "gloo" group.
  c10::intrusive_ptr<Backend::Options> options_;
  std::shared_ptr<Group> group_;
  std::atomic<uint64_t> calls_ = 0;
  std::atomic<uint64_t> split_count_ = 0;
};

}  // namespace dipu::backend::distributed
