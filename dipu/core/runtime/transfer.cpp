#include "dipu/core/runtime/transfer.h"

#include <algorithm>

#include "dipu/core/runtime/device.h"
#include "dipu/core/runtime/native_graph.h"

namespace dipu {
namespace {

// Reading this much takes a link far less time than one more call does.
constexpr size_t kSmallGap = 4096;

thread_local uint64_t bytes_moved = 0;

// Comes before the wait for the stream, so that a wait of the program's covers the access.
void declare(const Stream& stream, const void* base, const Region& region, bool is_written) {
  const Vendor& vendor = stream.device().vendor();
  if (vendor->checks == nullptr || vendor->streams == nullptr || region.run_bytes == 0) return;
  const DipuAccess access = {.address = static_cast<const char*>(base) + region.offset,
                             .run_bytes = region.run_bytes,
                             .counts = region.counts.data(),
                             .steps = region.steps.data(),
                             .rank = static_cast<int32_t>(region.counts.size()),
                             .is_written = is_written ? 1 : 0};
  vendor.call("order the work", vendor->checks->access, stream.device().ordinal(), stream.native(),
              &access);
}

// Copies pieces that have the same offset on both sides, at once and in no stream.
class PieceCopier {
 public:
  PieceCopier(const Device& device, DipuCopyKind kind, void* destination, const void* source)
      : device_(&device),
        kind_(kind),
        destination_(static_cast<char*>(destination)),
        source_(static_cast<const char*>(source)),
        has_rows_(device.vendor()->rows != nullptr && kind != DIPU_COPY_WITHIN_DEVICE) {}

  void copy(std::span<const Region> regions) {
    size_t first = SIZE_MAX;
    size_t last = 0;
    size_t cost = 0;
    for (const Region& region : regions) {
      if (region.run_bytes == 0) continue;
      first = std::min(first, region.offset);
      last = std::max(last, region.offset + region.span());
      cost += region.bytes() + (calls_for(region) * kSmallGap);
    }
    if (is_download() && cost >= last - first) {
      add_run(first, last - first);
    } else {
      for (const Region& region : regions) add(region);
    }
    flush();
  }

 private:
  [[nodiscard]] bool is_download() const { return kind_ == DIPU_COPY_DEVICE_TO_HOST; }

  [[nodiscard]] size_t calls_for(const Region& region) const {
    const size_t runs = region.bytes() / region.run_bytes;
    return has_rows_ && !region.counts.empty() ? runs / std::ranges::max(region.counts) : runs;
  }

  void add(const Region& region) {
    if (!has_rows_ || region.counts.empty()) {
      return region.for_each_run([&](size_t start) { add_run(start, region.run_bytes); });
    }
    // The longest axis makes the rows, and the others say where each set of them starts.
    const auto axis = std::ranges::max_element(region.counts) - region.counts.begin();
    const size_t pitch = region.steps[axis];
    const size_t rows = region.counts[axis];
    Region starts = region;
    starts.counts[axis] = 1;
    starts.for_each_run([&](size_t start) {
      if (copy_rows(start, pitch, region.run_bytes, rows)) return;
      for (size_t row = 0; row < rows; ++row) add_run(start + (row * pitch), region.run_bytes);
    });
  }

  // Copies the run that is being gathered.
  void flush() {
    if (begin_ == end_) return;
    const Vendor& vendor = device_->vendor();
    vendor.call("copy memory", vendor->copy, device_->ordinal(), kind_, destination_ + begin_,
                source_ + begin_, end_ - begin_);
    bytes_moved += end_ - begin_;
    begin_ = end_;
  }

  void add_run(size_t offset, size_t bytes) {
    if (bytes == 0) return;
    if (begin_ == end_ || offset < begin_ || offset > end_ + (is_download() ? kSmallGap : 0)) {
      flush();
      begin_ = end_ = offset;
    }
    end_ = std::max(end_, offset + bytes);
  }

  bool copy_rows(size_t offset, size_t pitch, size_t row_bytes, size_t rows) {
    const Vendor& vendor = device_->vendor();
    if (!vendor.call_if_supported("copy memory", vendor->rows->copy, device_->ordinal(), kind_,
                                  destination_ + offset, pitch, source_ + offset, pitch, row_bytes,
                                  rows)) {
      return false;
    }
    bytes_moved += row_bytes * rows;
    return true;
  }

  const Device* device_;
  DipuCopyKind kind_;
  char* destination_;
  const char* source_;
  bool has_rows_;
  size_t begin_ = 0;
  size_t end_ = 0;
};

}  // namespace

void copy_regions(const Stream& stream, DipuCopyKind kind, void* destination, const void* source,
                  std::span<const Region> regions) {
  if (std::ranges::all_of(regions, [](const Region& each) { return each.run_bytes == 0; })) return;
  if (stream.only_captures()) throw NotCapturable();
  for (const Region& region : regions) {
    if (kind != DIPU_COPY_HOST_TO_DEVICE) declare(stream, source, region, /*is_written=*/false);
    if (kind != DIPU_COPY_DEVICE_TO_HOST) declare(stream, destination, region, /*is_written=*/true);
  }
  stream.synchronize();
  PieceCopier(stream.device(), kind, destination, source).copy(regions);
}

void copy_blocking(const Stream& stream, DipuCopyKind kind, void* destination, const void* source,
                   size_t bytes) {
  const Region whole{.run_bytes = bytes};
  copy_regions(stream, kind, destination, source, {&whole, 1});
}

void copy_queued(const Stream& stream, DipuCopyKind kind, void* destination, const void* source,
                 size_t bytes) {
  const Vendor& vendor = stream.device().vendor();
  const bool can_queue =
      vendor->streams != nullptr && (kind == DIPU_COPY_WITHIN_DEVICE || vendor->pinned != nullptr);
  const bool is_queued = can_queue && bytes > 0 &&
                         vendor.call_if_supported("queue a copy", vendor->streams->copy_async,
                                                  stream.device().ordinal(), stream.native(), kind,
                                                  destination, source, bytes);
  if (!is_queued) return copy_blocking(stream, kind, destination, source, bytes);
  bytes_moved += bytes;
}

uint64_t bytes_moved_by_this_thread() { return bytes_moved; }

void count_moved_bytes(size_t bytes) { bytes_moved += bytes; }

}  // namespace dipu
