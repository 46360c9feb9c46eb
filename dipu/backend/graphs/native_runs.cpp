// Whether a call needs the CPU depends on its arguments, since kernels decline calls. So each call
// is tried. One that fails may have queued a part of its work, so its run is captured again.
#include "dipu/backend/graphs/native_runs.h"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/COW.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "dipu/backend/base/arguments.h"
#include "dipu/backend/base/identity.h"
#include "dipu/backend/kernels/vendor_kernel.h"
#include "dipu/core/memory/process_allocators.h"
#include "dipu/core/support/error.h"
#include "dipu/core/support/text.h"

namespace dipu::backend {
namespace {

template <typename Visit>
void for_each_storage(const RecordedCall& call, const Visit& visit) {
  for (const torch::jit::Stack* values : {&call.arguments, &call.results}) {
    for (const IValue& value : *values) {
      for_each_tensor(
          value, [&](const Tensor& tensor) { visit(*tensor.storage().unsafeGetStorageImpl()); });
    }
  }
}

// The next write moves such a storage.
bool is_lazy_clone(const c10::StorageImpl& storage) {
  return c10::impl::cow::is_cow_data_ptr(storage.data_ptr());
}

bool is_atens_call(const RecordedCall& call) {
  return call.op.schema().name().starts_with("aten::");
}

bool is_worth_trying(const RecordedCall& call) {
  bool may_move = false;
  for_each_storage(call, [&](const c10::StorageImpl& each) { may_move |= is_lazy_clone(each); });
  return !may_move &&
         (is_atens_call(call) || has_kernel_for(c10::toString(call.op.operator_name())));
}

// A copy to or from pinned memory, which a replay must read or write afresh.
bool is_transfer(const RecordedCall& call) {
  return call.op == copy_op() &&
         (call.arguments[0].toTensor().is_cpu() || call.arguments[1].toTensor().is_cpu());
}

std::vector<NativeRun::Placement> placements_in(std::span<const RecordedCall> calls) {
  std::vector<NativeRun::Placement> placements;
  for (const RecordedCall& call : calls) {
    for_each_storage(call, [&](const c10::StorageImpl& storage) {
      const bool is_alias = !storage.resizable() && storage.data_ptr().get_context() == nullptr;
      if (!is_alias) placements.push_back({&storage, storage.data(), storage.nbytes()});
    });
  }
  std::ranges::sort(placements, {}, &NativeRun::Placement::storage);
  const auto repeats = std::ranges::unique(placements, {}, &NativeRun::Placement::storage);
  placements.erase(repeats.begin(), repeats.end());
  return placements;
}

// Python's errors, which a recipe passes on, have no C++ types of their own.
bool ends_the_program(const std::exception& error) {
  const std::string_view text = error.what();
  return text.starts_with("KeyboardInterrupt") || text.starts_with("SystemExit");
}

void notice_lack_of_graphs(const DeviceError& error) {
  static std::atomic<bool> was_noticed = false;
  if (was_noticed.exchange(true)) return;
  notice(concat("a CUDA graph will be replayed call by call, which is slower. This is said once. ",
                error.what()));
}

// Makes calls on a stream that the vendor is capturing, and stops those that need the CPU.
class CallCapturer final : public CapturingHook {
 public:
  CallCapturer(const Stream& stream, DeviceDraws& draws) : stream_(&stream), draws_(&draws) {}

  // How many launches it took. None if it failed, which a replay then finds out for itself.
  std::optional<size_t> try_capture(const RecordedCall& call) {
    if (!is_worth_trying(call)) return std::nullopt;
    call_ = &call;
    launches_ = 0;
    const uint64_t refusals = NotCapturable::count();
    try {
      const FixedDraw shifts({});
      make_recorded_call(call);
    } catch (const std::exception& error) {
      if (ends_the_program(error)) throw;
      return std::nullopt;
    }
    const bool is_whole =
        NotCapturable::count() == refusals && (launches_ > 0 || is_atens_call(call));
    return is_whole ? std::optional(launches_) : std::nullopt;
  }

  void around(const Launch& launch, c10::function_ref<void()> run) override {
    // Outside ATen, what follows a kernel that declined is Python, which may do anything.
    const bool is_python = launches_ == 0 && !is_atens_call(*call_) && launch.op != call_->op;
    const bool copies_with_cpu = launch.kind == LaunchKind::kCopy &&
                                 std::ranges::any_of(launch.operands, [](const Operand& each) {
                                   return each.device.is_cpu();
                                 });
    if (launch.kind == LaunchKind::kFallback || launch.stream != stream_ || is_python ||
        (copies_with_cpu && !is_transfer(*call_))) {
      throw NotCapturable();
    }
    run();
    if (launch.is_declined) return;
    // A kernel takes a CPU tensor with no dimensions as a number, which the graph would keep.
    if (is_transfer(*call_) && !copies_with_cpu) throw NotCapturable();
    ++launches_;
    for (const Operand& operand : launch.operands) {
      if (!operand.is_written) continue;
      size_t& bytes = written[operand.storage];
      bytes = std::max(bytes, operand.storage_bytes);
    }
  }

  DrawAddresses place(RandomDraw draw, PrepareDraw prepare) override {
    if (!call_->random) throw NotCapturable();
    return draws_->add(*call_->random, draw.seed, prepare);
  }

  std::map<const void*, size_t> written;  // For a NativeRun.

 private:
  const Stream* stream_;
  DeviceDraws* draws_;
  const RecordedCall* call_ = nullptr;
  size_t launches_ = 0;
};

// Throws DeviceError if the vendor cannot make a graph. `runs` keeps those that it has made.
void add_runs(std::span<const RecordedCall> calls, Stream& stream, DeviceDraws& draws,
              std::vector<NativeRun>& runs) {
  const c10::StreamGuard current(to_torch(stream));
  const PlainDispatch plain;
  CallCapturer capturer(stream, draws);
  size_t first = 0;
  size_t obstacle = calls.size();  // The first call from `first` on that is known to fail.
  while (first < calls.size()) {
    if (first == obstacle) {
      ++first;
      obstacle = calls.size();
      continue;
    }
    capturer.written.clear();
    const size_t earlier_draws = draws.size();
    auto graph = std::make_unique<NativeGraph>(stream);
    size_t end = first;
    size_t launches = 0;
    for (; end < obstacle; ++end) {
      const std::optional<size_t> made = capturer.try_capture(calls[end]);
      if (!made) break;
      launches += *made;
    }
    // Drivers have only so many graphs, and one launch gains nothing from being in one.
    const bool pays = launches > 1 || (launches == 1 && end - first == calls.size());
    if (pays && end == obstacle) {
      graph->end_capture();
      runs.push_back({first, end, std::move(graph),
                      placements_in(calls.subspan(first, end - first)), capturer.written});
    } else {
      draws.keep_first(earlier_draws);
    }
    if (!pays || end == obstacle) first = end;
    obstacle = end;
  }
}

}  // namespace

bool NativeRun::has_its_memory() const {
  return std::ranges::all_of(placements, [](const Placement& each) {
    return each.storage->data() == each.address && each.storage->nbytes() == each.bytes &&
           !is_lazy_clone(*each.storage);
  });
}

std::vector<NativeRun> capture_runs(const Recording& recording, Stream& origin, PoolId pool,
                                    DeviceDraws& draws) {
  std::vector<NativeRun> runs;
  try {
    // The recording's tensors are in the blocks of other streams, so no temporary can meet one.
    const CaptureStream stream(origin);
    CachingAllocator& cache = device_cache(origin.device());
    const auto accepts = [own = &stream.get()](const Stream& each) { return &each == own; };
    cache.begin_diversion({pool, accepts, /*is_capture=*/true});
    const auto end_diversion = c10::make_scope_exit([&] {
      cache.end_diversion(pool);
      cache.disown_pool(pool);
    });
    add_runs(recording.calls, stream.get(), draws, runs);
  } catch (const DeviceError& error) {
    notice_lack_of_graphs(error);
  }
  return runs;
}

}  // namespace dipu::backend
