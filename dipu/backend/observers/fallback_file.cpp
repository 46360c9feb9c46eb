#include "dipu/backend/observers/fallback_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <string_view>
#include <system_error>

#include "dipu/core/support/text.h"

namespace dipu::backend {
namespace {

// Lines start at multiples of this, so their figures lie in one page, which a kill cannot tear.
constexpr size_t kLineStep = 64;

std::string figures_of(const FallbackCost& cost) {
  const auto microseconds = static_cast<uint64_t>(cost.time.count() / 1000);
  std::array<char, 2 * kLineStep> text{};
  std::snprintf(text.data(), text.size(), "%12" PRIu64 " %19" PRIu64 " %9" PRIu64 ".%06" PRIu64,
                cost.calls, cost.bytes, microseconds / 1000000, microseconds % 1000000);
  return text.data();
}

bool write_at(int descriptor, off_t offset, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = pwrite(descriptor, text.data(), text.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return false;
    text.remove_prefix(written);
    offset += written;
  }
  return true;
}

}  // namespace

void FallbackFile::update(const c10::OperatorName& op, const FallbackCost& cost) {
  const std::scoped_lock lock(mutex_);
  if (has_ended_) return;
  if (descriptor_ >= 0 || create()) {
    const auto [line, is_new] = lines_.try_emplace(op, size_);
    if (is_new ? append(concat(figures_of(cost), "  ", c10::toString(op)))
               : write_at(descriptor_, line->second, figures_of(cost))) {
      return;
    }
  }
  const std::string cause = std::generic_category().message(errno);
  has_ended_ = true;
  notice(concat("cannot write ", path_.string(), ": ", cause,
                ". The run goes on, and its fallbacks are reported only if it exits normally."));
}

void FallbackFile::remove() {
  const std::scoped_lock lock(mutex_);
  has_ended_ = true;
  if (descriptor_ < 0) return;
  close(descriptor_);
  descriptor_ = -1;
  unlink(path_.c_str());
}

bool FallbackFile::create() {
  std::error_code ignored;  // The path is then relative.
  const std::filesystem::path folder = std::filesystem::current_path(ignored);
  // An earlier run, or another machine, may have had this process id.
  for (int count = 1; descriptor_ < 0; ++count) {
    const std::string suffix = count > 1 ? concat("_", count) : "";
    path_ = folder / concat("dipu_fallbacks_pid", std::to_string(getpid()), suffix, ".txt");
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor_ < 0 && errno != EEXIST) return false;
  }
  return append("# dipu fallbacks version 1: calls, bytes moved, seconds, op");
}

bool FallbackFile::append(std::string line) {
  line.resize((line.size() / kLineStep + 1) * kLineStep, ' ');
  line.back() = '\n';
  const off_t offset = size_;
  size_ += static_cast<off_t>(line.size());
  return write_at(descriptor_, offset, line);
}

}  // namespace dipu::backend
