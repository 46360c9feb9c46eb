#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "dipu/core/memory/base/chunk.h"
#include "dipu/core/runtime/event.h"

namespace dipu {

// Notes that work queued on `stream` may touch the chunk.
void add_user(Chunk& chunk, Stream& stream);

// The async resource pool: holds chunks that queued work may still touch.
//
// Invariant: a chunk leaves only after a fence on each of its users has passed. Each stream has its
// own queue, so a stalled one holds back only its own chunks. Nothing here waits.
// Not thread-safe: the allocator's lock guards it.
class AsyncPool {
 public:
  // Stands for every fence that exists when it is taken.
  using Ticket = uint64_t;

  [[nodiscard]] size_t length() const { return length_; }
  // The number of fences that have ever passed.
  [[nodiscard]] uint64_t progress() const { return progress_; }

  // Takes a chunk that has users. A fence that cannot be recorded now is tried again by `collect`.
  void park(Chunk* chunk) noexcept;
  // Takes chunks whose one user is `stream`, behind a single event.
  void park_together(std::span<Chunk* const> chunks, Stream& stream);

  // While paused, no event is recorded or queried: a stream that is capturing allows neither.
  void set_paused(bool is_paused) { is_paused_ = is_paused; }

  // A chunk that no stream needs any more, or null. Throws a stream's fault.
  [[nodiscard]] Chunk* collect();

  [[nodiscard]] Ticket ticket() const { return next_ticket_; }
  // Whether `collect` has passed all of the ticket's fences, or all that are on `stream`.
  [[nodiscard]] bool has_passed(Ticket ticket, const Stream* stream = nullptr) const;

 private:
  struct Fence {
    std::optional<Event> event;  // None: it passes with the one before it.
    Chunk* chunk;
    Ticket ticket;
  };

  struct Queue {
    Stream* stream;
    std::deque<Fence> fences;
  };

  Queue& queue_of(Stream& stream);
  Event record(Stream& stream);
  void fence(Chunk* chunk);
  void fence_the_rest();

  std::deque<Queue> queues_;
  ChunkQueue unfenced_;
  std::vector<Event> spare_events_;
  size_t length_ = 0;
  uint64_t progress_ = 0;
  Ticket next_ticket_ = 0;
  bool is_paused_ = false;
};

}  // namespace dipu
