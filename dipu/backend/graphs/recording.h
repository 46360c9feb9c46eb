// The contents of a graph.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>
#include <span>
#include <vector>

#include "dipu/backend/device/generator.h"
#include "dipu/core/memory/base/statistics.h"

namespace dipu::backend {

struct CapturedDraw {
  // Its place in `Recording::generators`, and then `draw.offset` counts from the replay's first.
  // None if the program seeded the generator during the capture, which fixes the numbers.
  std::optional<size_t> generator;
  RandomDraw draw;
};

// One call. Its tensors do not own memory of the graph's pool, which the capture could therefore
// reuse as CUDA's does. They do own any other, so that a replay never touches freed memory.
struct RecordedCall {
  c10::OperatorHandle op;
  torch::jit::Stack arguments;
  torch::jit::Stack results;  // Where each is to be copied. None if it needs no copy.
  std::optional<CapturedDraw> random;
  c10::ScalarType default_dtype = c10::get_default_dtype_as_scalartype();
};

struct GeneratorUse {
  at::Generator generator;
  RandomDraw start;    // Its state when the capture first met it.
  uint64_t words = 0;  // How far a replay advances it.
};

// Calls are in the order of their capture, which agrees with every wait between its streams.
struct Recording {
  std::vector<RecordedCall> calls;
  std::vector<GeneratorUse> generators;
};

// None unless the storage's memory is a block of a device's cache.
std::optional<PoolId> pool_of(const c10::StorageImpl& storage);

// A call that keeps the present addresses and geometry of these tensors.
RecordedCall make_call(const c10::OperatorHandle& op, const torch::jit::Stack& arguments,
                       const torch::jit::Stack& results, PoolId pool);

// The quotient of two integer tensors, for one, is computed in the default dtype. That is shared by
// all threads, so a replay must leave it alone. This converts such operands among `arguments`,
// which are a copy of the call's, to the default of the capture.
void promote_as_captured(const RecordedCall& call, torch::jit::Stack& arguments);

// Advances each of the generators by one replay, and gives its first draw.
std::vector<RandomDraw> reserve_draws(const Recording& recording);
RandomDraw draw_of_replay(const CapturedDraw& captured, std::span<const RandomDraw> firsts);

// Queues it on the current stream. The caller has a PlainDispatch, and has fixed the call's draw.
void make_recorded_call(const RecordedCall& call);
// Queues them on the current stream.
void replay_calls(std::span<const RecordedCall> calls, std::span<const RandomDraw> firsts);

}  // namespace dipu::backend
