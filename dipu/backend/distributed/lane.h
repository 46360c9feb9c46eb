#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>

namespace dipu::backend::distributed {

// Runs jobs in order, on a thread that exists only while there is work, and that nobody joins: a
// job may be stuck for good. Thread-safe.
class Lane : public std::enable_shared_from_this<Lane> {
 public:
  class Job {
   public:
    virtual ~Job() = default;
    virtual void run() noexcept = 0;
  };
  using Jobs = std::deque<std::shared_ptr<Job>>;

  void push(std::shared_ptr<Job> job);
  // Those that have not finished.
  [[nodiscard]] Jobs jobs();
  [[nodiscard]] size_t size();
  // Whether all jobs have run and have been dropped, after at most `timeout`.
  [[nodiscard]] bool is_idle(std::chrono::nanoseconds timeout = {});

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  Jobs jobs_;
  size_t undropped_ = 0;
  bool has_thread_ = false;
};

}  // namespace dipu::backend::distributed
