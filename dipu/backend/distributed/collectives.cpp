// The process group's collectives and messages, each as the steps of a plan.
#include "dipu/backend/base/identity.h"
#include "dipu/backend/distributed/request.h"

namespace dipu::backend::distributed {
namespace {

using c10d::OpType;
using WorkPointer = ProcessGroupDicl::WorkPointer;

// Sends and receives come with no options.
struct MessageOptions {
  Timeout timeout = kNoTimeout;
  bool asyncOp = true;
};

}  // namespace

WorkPointer ProcessGroupDicl::endCoalescing() {
  return c10::make_intrusive<DiclWork>(rank_, OpType::COALESCED, calls_, group_->end_block(),
                                       Tensors());
}

WorkPointer ProcessGroupDicl::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  Request request(*this, "nccl:broadcast", OpType::BROADCAST, options);
  const int root = request.rank(options.rootRank);
  const Tensor& tensor = request.only(tensors);
  root == rank_ ? request.reads(tensor) : request.writes(tensor);
  request.add([=](Plan& plan) { plan.broadcast(tensor, root); });
  return request.submit();
}

WorkPointer ProcessGroupDicl::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  Request request(*this, "nccl:all_reduce", OpType::ALLREDUCE, options);
  const Tensor& tensor = request.only(tensors);
  const Reduction reduction = request.reduces(tensor, options.reduceOp);
  if (tensor.is_sparse()) {
    request.require(options.reduceOp.op_ == c10d::ReduceOp::SUM,
                    "sparse tensors can only be summed.");
    request.call.outputs.push_back(tensor);
    request.add([=](Plan& plan) { plan.add_sparse(tensor); });
    WorkPointer work = request.submit();
    work->wait();  // Its memory is about to be replaced, so nothing can stand in for this wait.
    return work;
  }
  request.writes(tensor);
  request.add([=](Plan& plan) { plan.all_reduce(tensor, reduction); });
  return request.submit();
}

WorkPointer ProcessGroupDicl::allreduce_coalesced(Tensors& tensors,
                                                  const c10d::AllreduceCoalescedOptions& options) {
  Request request(*this, "nccl:allreduce_coalesced", OpType::ALLREDUCE_COALESCED, options);
  for (const Tensor& tensor : tensors) {
    const Reduction reduction = request.reduces(request.writes(tensor), options.reduceOp);
    request.add([=](Plan& plan) { plan.all_reduce(tensor, reduction); });
  }
  return request.submit();
}

WorkPointer ProcessGroupDicl::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  Request request(*this, "nccl:reduce", OpType::REDUCE, options);
  const int root = request.rank(options.rootRank);
  const Tensor& tensor = request.only(tensors);
  root == rank_ ? request.writes(tensor) : request.reads(tensor);
  const Reduction reduction = request.reduces(tensor, options.reduceOp);
  request.add([=](Plan& plan) { plan.reduce(tensor, reduction, root); });
  return request.submit();
}

WorkPointer ProcessGroupDicl::allgather(Lists& outputs, Tensors& inputs,
                                        const c10d::AllgatherOptions& options) {
  Request request(*this, "nccl:all_gather", OpType::ALLGATHER, options);
  const Tensor input = request.reads(request.only(inputs));
  const Tensors list = request.one_per_rank(request.only(outputs));
  for (const Tensor& output : list) request.match_type(request.writes(output), input);
  request.match(list[rank_], input);
  request.add([=](Plan& plan) { plan.all_gather(list, input); });
  return request.submit();
}

WorkPointer ProcessGroupDicl::allgather_coalesced(Lists& outputs, Tensors& inputs,
                                                  const c10d::AllgatherOptions& options) {
  Request request(*this, "nccl:all_gather_coalesced", OpType::ALLGATHER_COALESCED, options);
  for (const Tensors& from_rank : request.one_per_rank(outputs)) {
    request.require(from_rank.size() == inputs.size(), "expected an output for each input.");
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    Tensors list;
    for (const Tensors& from_rank : outputs) {
      request.match(list.emplace_back(request.writes(from_rank[i])), inputs[i]);
    }
    request.add(
        [list, input = request.reads(inputs[i])](Plan& plan) { plan.all_gather(list, input); });
  }
  return request.submit();
}

WorkPointer ProcessGroupDicl::_allgather_base(Tensor& output, Tensor& input,
                                              const c10d::AllgatherOptions& options) {
  Request request(*this, "nccl:_all_gather_base", OpType::_ALLGATHER_BASE, options);
  request.add_all_gather(output, input);
  return request.submit();
}

WorkPointer ProcessGroupDicl::allgather_into_tensor_coalesced(
    Tensors& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) {
  Request request(*this, "nccl:all_gather_into_tensor_coalesced", OpType::COALESCED, options);
  request.require(outputs.size() == inputs.size(), "expected an output for each input.");
  for (size_t i = 0; i < inputs.size(); ++i) request.add_all_gather(outputs[i], inputs[i]);
  return request.submit();
}

WorkPointer ProcessGroupDicl::reduce_scatter(Tensors& outputs, Lists& inputs,
                                             const c10d::ReduceScatterOptions& options) {
  Request request(*this, "nccl:reduce_scatter", OpType::REDUCE_SCATTER, options);
  const Tensor output = request.writes(request.only(outputs));
  const Tensors list = request.one_per_rank(request.only(inputs));
  for (const Tensor& input : list) request.match_type(output, request.reads(input));
  request.match(output, list[rank_]);
  const Reduction reduction = request.reduces(output, options.reduceOp);
  request.add([=](Plan& plan) { plan.reduce_scatter(output, list, reduction); });
  return request.submit();
}

WorkPointer ProcessGroupDicl::_reduce_scatter_base(Tensor& output, Tensor& input,
                                                   const c10d::ReduceScatterOptions& options) {
  Request request(*this, "nccl:_reduce_scatter_base", OpType::_REDUCE_SCATTER_BASE, options);
  request.add_reduce_scatter(output, input, options.reduceOp);
  return request.submit();
}

WorkPointer ProcessGroupDicl::reduce_scatter_tensor_coalesced(
    Tensors& outputs, Tensors& inputs, const c10d::ReduceScatterOptions& options) {
  Request request(*this, "nccl:reduce_scatter_tensor_coalesced", OpType::COALESCED, options);
  request.require(outputs.size() == inputs.size(), "expected an output for each input.");
  for (size_t i = 0; i < inputs.size(); ++i) {
    request.add_reduce_scatter(outputs[i], inputs[i], options.reduceOp);
  }
  return request.submit();
}

WorkPointer ProcessGroupDicl::gather(Lists& outputs, Tensors& inputs,
                                     const c10d::GatherOptions& options) {
  Request request(*this, "nccl:gather", OpType::GATHER, options);
  const int root = request.rank(options.rootRank);
  const Tensor& input = request.only(inputs);
  request.add_send(input, root);
  if (root != rank_) return request.submit();
  const Tensors list = request.one_per_rank(request.only(outputs));
  for (int peer = 0; peer < size_; ++peer) {
    request.match(list[peer], input);
    request.add_receive(list[peer], peer);
  }
  return request.submit();
}

#if DIPU_TORCH_AT_LEAST(2, 14)
WorkPointer ProcessGroupDicl::gather_single(Tensor& output, Tensor& input,
                                            const c10d::GatherOptions& options) {
  Request request(*this, "nccl:gather_single", OpType::GATHER, options);
  const int root = request.rank(options.rootRank);
  request.add_send(input, root);
  if (root != rank_) return request.submit();
  request.match(request.writes(output), input, size_);
  request.add([output, counts = std::vector(size_, input.numel())](Plan& plan) {
    plan.receive_pieces(output, counts);
  });
  return request.submit();
}
#endif

WorkPointer ProcessGroupDicl::scatter(Tensors& outputs, Lists& inputs,
                                      const c10d::ScatterOptions& options) {
  Request request(*this, "nccl:scatter", OpType::SCATTER, options);
  const int root = request.rank(options.rootRank);
  const Tensor& output = request.only(outputs);
  request.add_receive(output, root);
  if (root != rank_) return request.submit();
  const Tensors list = request.one_per_rank(request.only(inputs));
  for (int peer = 0; peer < size_; ++peer) {
    request.match(output, list[peer]);
    request.add_send(list[peer], peer);
  }
  return request.submit();
}

WorkPointer ProcessGroupDicl::alltoall_base(Tensor& output, Tensor& input,
                                            std::vector<int64_t>& output_splits,
                                            std::vector<int64_t>& input_splits,
                                            const c10d::AllToAllOptions& options) {
  Request request(*this, "nccl:all_to_all", OpType::ALLTOALL_BASE, options);
  request.match_type(request.writes(output), request.reads(input));
  const std::vector<int64_t> received = request.counts(output, output_splits);
  const std::vector<int64_t> sent = request.counts(input, input_splits);
  request.require(received[rank_] == sent[rank_], "this rank would send itself ", sent[rank_],
                  " elements, but receive ", received[rank_], ".");
  request.add([=](Plan& plan) { plan.all_to_all(output, received, input, sent); });
  return request.submit();
}

WorkPointer ProcessGroupDicl::alltoall(Tensors& outputs, Tensors& inputs,
                                       const c10d::AllToAllOptions& options) {
  Request request(*this, "nccl:all_to_all", OpType::ALLTOALL, options);
  request.match(request.one_per_rank(outputs)[rank_], request.one_per_rank(inputs)[rank_]);
  for (int peer = 0; peer < size_; ++peer) {
    request.add_send(inputs[peer], peer);
    request.add_receive(outputs[peer], peer);
  }
  return request.submit();
}

WorkPointer ProcessGroupDicl::message(Tensors& tensors, Link link, OpType type) {
  Request request(*this, link.is_sent ? "nccl:send" : "nccl:recv", type, MessageOptions());
  if (type == OpType::RECVANYSOURCE) {
    request.require(group_->is_over_gloo(), "the vendor's collectives need the source rank.");
  } else {
    link.peer = request.rank(link.peer);
  }
  if (!gloo_) link.tag = 0;  // As with NCCL, messages match by their order alone.
  request.require(link.tag >= 0, "a tag cannot be negative.");
  request.call.link = link;
  const Tensor& tensor = request.only(tensors);
  link.is_sent ? request.add_send(tensor, link.peer, link.tag)
               : request.add_receive(tensor, link.peer, link.tag);
  return request.submit();
}

WorkPointer ProcessGroupDicl::send(Tensors& tensors, int peer, int tag) {
  return message(tensors, {peer, /*is_sent=*/true, tag}, OpType::SEND);
}

WorkPointer ProcessGroupDicl::recv(Tensors& tensors, int peer, int tag) {
  return message(tensors, {peer, /*is_sent=*/false, tag}, OpType::RECV);
}

WorkPointer ProcessGroupDicl::recvAnysource(Tensors& tensors, int tag) {
  return message(tensors, {kAnyPeer, /*is_sent=*/false, tag}, OpType::RECVANYSOURCE);
}

c10::Device ProcessGroupDicl::barrier_device(const c10d::BarrierOptions& options) const {
  if (!options.device_ids.empty()) return label_of(device_at(options.device_ids[0]));
  if (const auto device = bound_device_id_ ? bound_device_id_ : group_->last_device())
    return *device;
  if (group_->is_over_gloo() || current_device_index() != 0) return label_of(device_at(-1));
  // A program may choose its device only later, and a vendor may refuse two ranks on one.
  const std::vector<uint64_t>& ranks = options_->global_ranks_in_group;
  const uint64_t global_rank = std::cmp_less(rank_, ranks.size()) ? ranks[rank_] : rank_;
  return label_of(device_at(static_cast<int>(global_rank % std::max(device_count(), 1))));
}

WorkPointer ProcessGroupDicl::barrier(const c10d::BarrierOptions& options) {
  Request request(*this, "nccl:all_reduce_barrier", OpType::BARRIER, options);
  const c10::Device device = barrier_device(options);
  request.call.device = device;
  request.add([device](Plan& plan) {
    plan.all_reduce(at::zeros({1}, at::kFloat).to(device, at::kFloat, /*non_blocking=*/true),
                    {Combine::kSum});
  });
  return request.submit();
}

void ProcessGroupDicl::monitoredBarrier(const c10d::BarrierOptions& options, bool waits_for_all) {
  gloo_ ? gloo_->monitoredBarrier(options, waits_for_all)
        : Backend::monitoredBarrier(options, waits_for_all);
}

}  // namespace dipu::backend::distributed
