// Turns PyTorch's collectives into the few that every channel has.
#pragma once

#include <array>
#include <functional>
#include <torch/csrc/distributed/c10d/Types.hpp>
#include <vector>

#include "dipu/backend/base/torch_names.h"

namespace dipu::backend::distributed {

// The first five have the numbers of DipuReduction.
enum class Combine : uint8_t { kSum, kProduct, kMin, kMax, kAverage, kAnd, kOr, kXor };

// PyTorch's name for each Combine, in its order.
constexpr std::array kReduceOps = {
    c10d::ReduceOp::SUM, c10d::ReduceOp::PRODUCT, c10d::ReduceOp::MIN, c10d::ReduceOp::MAX,
    c10d::ReduceOp::AVG, c10d::ReduceOp::BAND,    c10d::ReduceOp::BOR, c10d::ReduceOp::BXOR};

inline c10d::ReduceOp reduce_op_for(Combine combine) {
  return kReduceOps[static_cast<size_t>(combine)];
}

struct Reduction {
  Combine combine;
  at::Tensor factor;  // If defined, each rank's values are first multiplied by its one element.
};

// Raises for a reduction that has no meaning for the type.
void check_reduction(c10::ScalarType dtype, const Reduction& reduction);

// What a channel does by itself, beyond broadcasts and transfers.
class Abilities {
 public:
  virtual ~Abilities() = default;
  [[nodiscard]] virtual bool can_reduce(c10::ScalarType dtype, Combine combine) const = 0;
  // Without them, all-gather and reduce-scatter are made of transfers.
  [[nodiscard]] virtual bool has_sharded_steps() const = 0;
  // So is all-to-all without this.
  [[nodiscard]] virtual bool has_all_to_all() const { return false; }
};

// Here and in `Transfer`, tensors are flat, contiguous and not empty.
struct Step {
  enum Kind : uint8_t { kAllReduce, kReduce, kReduceScatter, kBroadcast, kAllGather, kAllToAll };

  Kind kind;
  at::Tensor source;       // Undefined if this rank gives nothing.
  at::Tensor destination;  // Undefined if it gets nothing. In a reduction in place, the source.
  Combine combine = Combine::kSum;
  int root = 0;
  // For all-to-all: the bytes of each rank's piece of the source, and of the destination.
  std::vector<uint64_t> sent_bytes;
  std::vector<uint64_t> received_bytes;

  [[nodiscard]] const at::Tensor& buffer() const { return source.defined() ? source : destination; }
};

inline constexpr int kAnyPeer = -1;
inline constexpr int kCollectiveTag = -1;

struct Transfer {
  at::Tensor buffer;
  int peer;
  bool is_sent;
  int tag = kCollectiveTag;  // Any other tag marks a message of the program's own.
};

// The bytes from a tensor's first element to its last.
struct Extent {
  explicit Extent(const at::Tensor& tensor);
  [[nodiscard]] bool meets(const Extent& other) const {
    return std::max(begin, other.begin) < std::min(end, other.end);
  }

  uintptr_t begin = 0;
  uintptr_t end = 0;
};

// Adding a collective prepares its buffers with ops on the current stream. After `seal`, a channel
// runs the steps and the transfers, none of which depends on another, and then calls `finish`.
//
// Arguments have been checked, and may have any strides or tiling. Lists have a tensor for each
// rank. Tensors count as their elements in logical order.
class Plan {
 public:
  Plan(int rank, int size, const Abilities& abilities)
      : rank_(rank), size_(size), abilities_(&abilities) {}

  void all_reduce(const at::Tensor& tensor, const Reduction& reduction);
  void reduce(const at::Tensor& tensor, const Reduction& reduction, int root);
  void reduce_scatter(const at::Tensor& output, const at::Tensor& input,
                      const Reduction& reduction);
  void reduce_scatter(const at::Tensor& output, at::TensorList inputs, const Reduction& reduction);

  void broadcast(const at::Tensor& tensor, int root);
  void all_gather(const at::Tensor& output, const at::Tensor& input);
  void all_gather(at::TensorList outputs, const at::Tensor& input);

  // A rank may send to itself, if the same plan receives it.
  void send(const at::Tensor& tensor, int peer, int tag = kCollectiveTag);
  void receive(const at::Tensor& tensor, int peer, int tag = kCollectiveTag);
  // The counts are the elements in each rank's piece of the tensor before them.
  void receive_pieces(const at::Tensor& tensor, c10::IntArrayRef counts);
  void all_to_all(const at::Tensor& output, c10::IntArrayRef received, const at::Tensor& input,
                  c10::IntArrayRef sent);

  // A sum of sparse tensors is no plain step. It is for the one channel that knows it.
  void add_sparse(const at::Tensor& tensor) { sparse_.push_back(tensor); }

  void seal();
  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }
  [[nodiscard]] const std::vector<Transfer>& transfers() const { return transfers_; }
  [[nodiscard]] const std::vector<at::Tensor>& sparse() const { return sparse_; }
  // Turns what has arrived into the outputs, with ops on the current stream.
  void finish();

 private:
  // Flat tensors to read in the place of a tensor, and to write in its place.
  static at::Tensor reading(const at::Tensor& tensor);
  at::Tensor writing(const at::Tensor& tensor, bool is_also_read = false);

  void add_step(Step step);
  void add_transfer(Transfer transfer);
  void gather_everywhere(const at::Tensor& output, at::Tensor input);
  void add_reduction(Step step, const Reduction& reduction, bool is_by_transfers);
  void add_native_reduction(Step step);
  void add_folded_reduction(const Step& step);
  void deliver_own_transfers();

  // These run last to first, so one that is added later sees its buffer first.
  void on_arrival(std::function<void()> action) { on_arrival_.push_back(std::move(action)); }

  int rank_;
  int size_;
  const Abilities* abilities_;  // Until `seal`.
  std::vector<Step> steps_;
  std::vector<Transfer> transfers_;
  std::vector<at::Tensor> sparse_;
  std::vector<std::function<void()>> on_arrival_;
};

}  // namespace dipu::backend::distributed
