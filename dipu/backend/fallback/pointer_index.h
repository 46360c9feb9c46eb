#pragma once

#include <c10/util/SmallVector.h>

#include <memory>
#include <optional>
#include <unordered_map>

namespace dipu::backend {

// Maps addresses to positions. Allocates nothing for an ordinary op's few tensors, and stays linear
// for a list of thousands.
class PointerIndex {
 public:
  void add(const void* key, size_t position) {
    if (first_.size() < kInline) {
      first_.emplace_back(key, position);
      return;
    }
    if (!rest_) rest_ = std::make_unique<std::unordered_map<const void*, size_t>>();
    rest_->emplace(key, position);
  }

  [[nodiscard]] std::optional<size_t> find(const void* key) const {
    for (const auto& [known, position] : first_) {
      if (known == key) return position;
    }
    if (!rest_) return std::nullopt;
    const auto found = rest_->find(key);
    return found != rest_->end() ? std::optional(found->second) : std::nullopt;
  }

 private:
  static constexpr size_t kInline = 16;

  c10::SmallVector<std::pair<const void*, size_t>, kInline> first_;
  std::unique_ptr<std::unordered_map<const void*, size_t>> rest_;
};

}  // namespace dipu::backend
