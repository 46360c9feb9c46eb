// What meta functions have answered on this thread, so that a like call need not ask again.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <array>
#include <optional>

namespace dipu::backend {

// Whether the layout of this structured op's one result, and whether a call is an error, depend on
// nothing that a LayoutKey lacks, such as a tensor's values or its address.
bool has_predictable_layout(const c10::OperatorHandle& op);

// The op, the default dtype, each tensor's device, dtype, sizes and strides, and the other inputs.
class LayoutKey {
 public:
  static constexpr size_t kMostWords = 40;

  explicit LayoutKey(const c10::OperatorHandle& op);

  void add(const at::Tensor& tensor);
  void add(const at::Scalar& number);
  void add(const c10::IValue& value);

  // False if an input was not plain, or the inputs were too long to note.
  [[nodiscard]] bool is_whole() const { return is_whole_; }
  [[nodiscard]] c10::IntArrayRef words() const { return {words_.data(), size_}; }

 private:
  enum class Tag : uint8_t { kTensor, kInteger, kReal, kBool, kList, kNone };

  bool has_room_for(size_t words) { return is_whole_ &= words <= kMostWords - size_; }
  void add(Tag tag, int64_t word);

  std::array<int64_t, kMostWords> words_;
  size_t size_ = 0;
  bool is_whole_ = true;
};

struct KnownLayout {
  c10::DeviceIndex device = 0;
  at::ScalarType dtype = at::kFloat;
  at::DimVector sizes;
  at::DimVector strides;
};

std::optional<KnownLayout> known_layout(const LayoutKey& key);
// It may take the place of another key's.
void remember_layout(const LayoutKey& key, const at::Tensor& result);

}  // namespace dipu::backend
