#include "dipu/backend/device/autograd_threads.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/engine.h>

#include <thread>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/device/guard.h"
#include "dipu/core/runtime/ctrl_c.h"
#include "dipu/core/support/text.h"

namespace dipu::backend {
namespace {

using torch::autograd::Engine;

thread_local int latest_pass = -1;  // Passes are numbered upwards.
thread_local uint64_t presses_seen = 0;

// Names the engine's protected members.
struct EngineAccess : Engine {
  using Engine::device_ready_queues_;
  using Engine::start_device_threads;
  using Engine::thread_pool_shared_;
};

// A device thread takes one task at a time, so an empty pass that it finishes comes after the rest.
void run_empty_passes(uint64_t devices) {
  for (int index = 0; index < kMaxDevices; ++index) {
    if ((devices >> index & 1U) == 0) continue;
    try {
      const at::Tensor gradient = at::empty({0}, label_of(device(index)));
      at::empty({0}, gradient.device()).requires_grad_().backward(gradient);
    } catch (const std::exception& error) {
      notice(concat("could not wait for autograd at exit: ", error.what()));
    }
  }
}

}  // namespace

void start_missing_autograd_threads() {
  Engine& engine = Engine::get_default_engine();
  if (engine.*&EngineAccess::thread_pool_shared_ == nullptr) return;
  engine.initialize_device_threads_pool();  // Waits, if another thread's first pass is in it.
  if ((engine.*&EngineAccess::device_ready_queues_).empty()) {
    (engine.*&EngineAccess::start_device_threads)();
  }
}

void listen_for_ctrl_c_in_backward() {
  const int pass = torch::autograd::get_current_graph_task_id();
  if (pass <= latest_pass) return;
  latest_pass = pass;
  watch_for_ctrl_c();
  presses_seen = ctrl_c_presses();
}

bool take_ctrl_c_in_backward() {
  const uint64_t presses = ctrl_c_presses();
  return std::exchange(presses_seen, presses) != presses;
}

void settle_autograd_threads() {
  const uint64_t devices = devices_used_by_autograd();
  if (devices == 0 || is_retired()) return;
  // A pass carries its thread's modes and hooks, which are Python objects. A new thread has none.
  std::thread(run_empty_passes, devices).join();
}

}  // namespace dipu::backend
