#include "dipu/core/memory/watchers/trace_writer.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <stdexcept>
#include <system_error>

#include "dipu/core/replay/trace.h"
#include "dipu/core/support/text.h"

namespace dipu {
namespace {

constexpr size_t kFlushBytes = size_t{64} << 10;

std::string failure(const std::string& path) {
  const std::string cause = std::generic_category().message(errno);
  return concat("DIPU_ALLOCATOR_TRACE: cannot write ", path, ": ", cause, '.');
}

int open_for_writing(const std::string& path) {
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (file == -1) throw std::runtime_error(failure(path));
  return file;
}

// "out/run.trace.gz" becomes "out/run.TAG.trace.gz".
std::string with_tag(std::string path, const std::string& tag) {
  const size_t name = path.rfind('/') + 1;
  return path.insert(std::min(path.find('.', name + 1), path.size()), "." + tag);
}

}  // namespace

TraceWriter::TraceWriter(const std::string& path, int device, const std::string& description)
    : path_(std::filesystem::absolute(path)),
      file_(open_for_writing(path)),
      pending_(concat(kTraceSignature, kTraceVersion, ": ", description, '\n')) {
  if (flock(file_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(file_);
    path_ = with_tag(path_, concat(getpid(), '-', device));
    file_ = open_for_writing(path_);
    notice(concat(path, " is in use, so the trace of device ", device, " goes to ", path_, '.'));
  }
  // Pipes and terminals have nothing to cut.
  if (ftruncate(file_, 0) != 0 && errno != EINVAL) notice(failure(path_));
}

TraceWriter::~TraceWriter() {
  if (file_ != -1) close(file_);
}

void TraceWriter::observe(const MemoryEvent& event) {
  if (event.action == MemoryAction::kAllocate) {
    if (spare_ids_.empty()) spare_ids_.push_back(ids_.size());
    const size_t id = ids_[event.address] = spare_ids_.back();
    spare_ids_.pop_back();
    pending_ += "a " + std::to_string(id) + ' ' + std::to_string(event.size) + '\n';
  } else if (event.action == MemoryAction::kFreeRequested) {
    spare_ids_.push_back(ids_.extract(event.address).mapped());
    pending_ += "f " + std::to_string(spare_ids_.back()) + '\n';
  } else if (event.action == MemoryAction::kOutOfMemory) {
    pending_ += concat("# out of memory for ", event.size, " bytes\n");
  }
  if (pending_.size() >= kFlushBytes) flush();
}

void TraceWriter::finish() {
  std::vector<size_t> live;
  live.reserve(ids_.size());
  for (const auto& [address, id] : ids_) live.push_back(id);
  std::ranges::sort(live);
  for (const size_t id : live) pending_ += "f " + std::to_string(id) + '\n';
  ids_.clear();
  flush();
}

// A full disk ends the recording, not the program.
void TraceWriter::flush() {
  for (size_t done = 0; file_ != -1 && done < pending_.size();) {
    const ssize_t written = write(file_, pending_.data() + done, pending_.size() - done);
    if (written >= 0) {
      done += written;
    } else if (errno != EINTR) {
      notice(failure(path_));
      close(std::exchange(file_, -1));
    }
  }
  pending_.clear();
}

}  // namespace dipu
