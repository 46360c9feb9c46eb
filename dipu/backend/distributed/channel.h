// What carries a group's data: the vendor's collectives, or Gloo.
#pragma once

#include <memory>
#include <optional>

#include "dipu/backend/distributed/operation.h"
#include "dipu/backend/distributed/plan.h"

namespace c10d {
class Backend;
}

namespace dipu::backend::distributed {

// A send or a receive that is in no batch. It keeps its order only among those on the same link.
struct Link {
  int peer;
  bool is_sent;
  int tag;

  auto operator<=>(const Link&) const = default;
};

// One call, or a coalesced block of them.
struct Call {
  const char* name;  // A literal, such as "nccl:all_reduce", which is what the profiler shows.
  std::vector<at::Tensor> inputs;
  std::vector<at::Tensor> outputs;
  std::vector<std::function<void(Plan&)>> parts;
  Timeout timeout;
  std::optional<Link> link;
  std::optional<c10::Device> device;  // Needed only where it has no tensors.
};

// `finish` and `close` may come from any thread. The other calls come one at a time.
class Channel : public Abilities {
 public:
  // Where the work for this device's tensors goes.
  virtual Stream& stream_for(Device& device) = 0;
  // Waits for earlier work that shares memory with the call, unless the stream orders it.
  virtual void await_conflicts(const Call& /*call*/) {}
  // Runs a sealed plan and settles the operation, now or later. Their stream is the current one.
  virtual void run(Plan plan, const Call& call, const std::shared_ptr<Operation>& operation) = 0;

  // Waits for the work on this device that is in none of its streams.
  virtual void finish(const Device& /*device*/) {}
  // Ends the channel, after its work. If the group has failed, it abandons that work.
  virtual void close() = 0;
};

struct ChannelOptions {
  std::shared_ptr<Health> health;
  int rank = 0;  // In the channel.
  int size = 1;
  int stream_priority = 0;
  // For a channel between two ranks of a larger group: all of a plan's transfers go to the other.
  bool is_pair = false;

  [[nodiscard]] int peer_of(const Transfer& transfer) const {
    return is_pair ? 1 - rank : transfer.peer;
  }
};

std::shared_ptr<Channel> open_gloo_channel(c10d::Backend& gloo, ChannelOptions options);
// Blocks until all ranks have joined.
std::shared_ptr<Channel> open_vendor_channel(Device& device, const DipuMeetingPoint& point,
                                             ChannelOptions options);

}  // namespace dipu::backend::distributed
