#pragma once

namespace dipu {

// Held by a thread while it works on the addresses of device tensors. Any number of threads may
// hold it, and a thread may hold it several times over. Waits go through `wait_until`.
class MemoryAccess {
 public:
  MemoryAccess();
  ~MemoryAccess();
  MemoryAccess(const MemoryAccess&) = delete;
  MemoryAccess& operator=(const MemoryAccess&) = delete;

  // Waits for the other threads to leave, and keeps them out until this thread has left. It is for
  // work that a device would not do, and that programs therefore do not guard against: moving a
  // storage, or rewriting elements that an op leaves alone. Another thread may get its turn first.
  // The calling thread holds a MemoryAccess.
  static void make_exclusive();
};

}  // namespace dipu
