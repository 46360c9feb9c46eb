#pragma once

#include <ATen/core/operator_name.h>
#include <sys/types.h>

#include <filesystem>
#include <mutex>
#include <string>
#include <unordered_map>

#include "dipu/backend/observers/fallback_counter.h"

namespace dipu::backend {

// The fallbacks so far, as a table in the working directory, for a process that never gets to print
// its report. Each change is written at once, so neither a signal nor a stuck thread can lose one.
class FallbackFile {
 public:
  // The first call makes the file. A failure gives one notice, and ends the writing.
  void update(const c10::OperatorName& op, const FallbackCost& cost);

  // For good, once the report has been printed.
  void remove();

 private:
  bool create();
  bool append(std::string line);

  std::mutex mutex_;
  std::filesystem::path path_;
  int descriptor_ = -1;
  bool has_ended_ = false;
  off_t size_ = 0;
  std::unordered_map<c10::OperatorName, off_t> lines_;
};

}  // namespace dipu::backend
