// A process group, apart from PyTorch's interface to it.
#pragma once

#include <map>
#include <thread>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "dipu/backend/distributed/channel.h"

namespace dipu::backend::distributed {

// Connects a Gloo, which only PyTorch's Python layer can construct, and passes it to `take`.
using GlooFactory = std::function<void(c10d::Store& store, int rank, int size, Timeout timeout,
                                       const std::function<void(c10d::Backend&)>& take)>;
void set_gloo_factory(GlooFactory factory);
const GlooFactory& gloo_factory();

// Chooses the channel for each call, and opens it at need. Thread-safe.
class Group {
 public:
  struct Options {
    int rank;
    int size;
    int stream_priority;
    Timeout timeout;
  };

  // Over the vendor's collectives, which are joined at first use. Where the vendor has none, this
  // waits for the other ranks and connects Gloo.
  static std::shared_ptr<Group> create(c10d::Store& store, const Options& options);
  // Over a Gloo that also serves CPU tensors.
  static std::shared_ptr<Group> create(c10d::Backend& gloo, const Options& options);
  ~Group();

  [[nodiscard]] const std::shared_ptr<Health>& health() const { return health_; }
  [[nodiscard]] bool is_over_gloo() const { return is_over_gloo_; }
  [[nodiscard]] bool is_connected();
  // The device of the latest call or connection.
  [[nodiscard]] std::optional<c10::Device> last_device();

  // Joins now. As with NCCL, all later sends and receives then use this one communicator, in order
  // with the collectives. Otherwise those in no batch use one for each pair of ranks.
  void connect(c10::Device device, Timeout timeout);

  // A call that is made in a block only runs at its end, and shares its operation.
  std::shared_ptr<Operation> submit(Call call);
  void begin_block();
  std::shared_ptr<Operation> end_block();
  // PyTorch never ends a block in which a call has raised.
  void drop_block();

  void finish(const Device& device);
  // Waits for the work that is under way, unless the group has failed.
  void close();
  void abort();

 private:
  struct Block {
    Call call;
    std::shared_ptr<Operation> operation;
    int depth = 1;
  };
  // Held for the whole of a call.
  class Turn {
   public:
    explicit Turn(Group& group);
    ~Turn();
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;

   private:
    Group* group_;
    std::unique_lock<std::timed_mutex> lock_;
  };
  // A device's index, and the other rank of a pair or else kAnyPeer.
  using ChannelKey = std::pair<int, int>;

  explicit Group(const Options& options) : options_(options) {}
  static std::shared_ptr<Group> enlist(const Options& options);

  void run(const Call& call, const std::shared_ptr<Operation>& operation);
  std::shared_ptr<Channel> channel_for(Device& device, int peer, Timeout timeout);
  std::shared_ptr<Channel> open_channel(Device* device, int peer, Timeout timeout);
  [[nodiscard]] ChannelOptions channel_options(int peer) const;
  std::vector<std::shared_ptr<Channel>> channels();

  Options options_;
  std::shared_ptr<Health> health_ = std::make_shared<Health>();
  std::shared_ptr<c10d::Store> store_;
  bool is_over_gloo_ = false;

  std::timed_mutex turn_;
  std::atomic<std::thread::id> turn_holder_;
  std::optional<Block> block_;
  bool is_connected_early_ = false;

  std::mutex mutex_;
  std::map<ChannelKey, std::shared_ptr<Channel>> channels_;
  std::optional<c10::Device> last_device_;
  std::atomic<bool> is_closed_ = false;
};

}  // namespace dipu::backend::distributed
