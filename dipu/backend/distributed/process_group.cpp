// Making and splitting a process group. Its calls are in collectives.cpp.
#include "dipu/backend/distributed/process_group.h"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "dipu/backend/base/identity.h"

namespace dipu::backend::distributed {

ProcessGroupDicl::ProcessGroupDicl(StorePointer store, int rank, int size, const Options& options)
    : Backend(rank, size),
      store_(std::move(store)),
      options_(c10::make_intrusive<Options>(options)) {
  TORCH_CHECK_VALUE(store_ && rank >= 0 && rank < size,
                    "A process group needs a store, and a rank from 0 to below its size.");
  const int priority =
      options.is_high_priority_stream ? Device::kUrgentPriority : Device::kNormalPriority;
  group_ = Group::create(*store_, {rank, size, priority, options.timeout});
}

ProcessGroupDicl::ProcessGroupDicl(c10::intrusive_ptr<Backend> gloo)
    : Backend(gloo->getRank(), gloo->getSize()),
      gloo_(std::move(gloo)),
      options_(c10::make_intrusive<Options>()) {
  options_->timeout = gloo_->getBackendOptions()->timeout;
  group_ = Group::create(*gloo_, {rank_, size_, Device::kUrgentPriority, options_->timeout});
}

const std::string ProcessGroupDicl::getBackendName() const {
  if (gloo_) return "gloo";
  return mode() == Mode::kSeparate ? "dicl" : "nccl";
}

void ProcessGroupDicl::setTimeout(Timeout timeout) {
  if (gloo_) gloo_->setTimeout(timeout);
  options_->timeout = timeout;
}

c10d::ErrorType ProcessGroupDicl::getError() {
  const Health::Cause cause = group_->health()->cause();
  if (cause == Health::Cause::kNone) return c10d::ErrorType::SUCCESS;
  return cause == Health::Cause::kTimeout ? c10d::ErrorType::TIMEOUT : c10d::ErrorType::COMM_ERROR;
}

void ProcessGroupDicl::eagerConnectSingleDevice(at::Device device) {
  group_->connect(device, timeout());
}

c10::intrusive_ptr<c10d::Backend> ProcessGroupDicl::split(
    const StorePointer& store, const std::vector<int>& ranks,
    const c10::intrusive_ptr<Backend::Options>& options) {
  ++split_count_;
  const auto own = std::ranges::find(ranks, rank_);
  if (own == ranks.end()) return nullptr;
  const auto rank = static_cast<int>(own - ranks.begin());
  const auto size = static_cast<int>(ranks.size());
  const auto* given = dynamic_cast<const Options*>(options.get());
  Options chosen(given != nullptr && given->is_high_priority_stream);
  chosen.timeout = options->timeout;
  chosen.group_name = options->group_name;
  const std::vector<uint64_t>& parents = options_->global_ranks_in_group;
  for (const int each : ranks) {
    TORCH_CHECK_VALUE(each >= 0 && each < size_, "Cannot split rank ", each, " off a group of ",
                      size_, ".");
    chosen.global_ranks_in_group.push_back(std::cmp_less(each, parents.size()) ? parents[each]
                                                                               : each);
  }

  c10::intrusive_ptr<ProcessGroupDicl> child;
  if (gloo_) {
    // The CPU's side of the group is split too, with the same store.
    const auto apart = c10::make_intrusive<c10d::PrefixStore>("dicl", store);
    gloo_factory()(*apart, rank, size, chosen.timeout, [&](Backend& gloo) {
      child =
          c10::make_intrusive<ProcessGroupDicl>(c10::intrusive_ptr<Backend>::reclaim_copy(&gloo));
    });
  } else {
    child = c10::make_intrusive<ProcessGroupDicl>(store, rank, size, chosen);
  }
  if (bound_device_id_) child->eagerConnectSingleDevice(*bound_device_id_);
  return child;
}

}  // namespace dipu::backend::distributed
