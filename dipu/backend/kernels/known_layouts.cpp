#include "dipu/backend/kernels/known_layouts.h"

#include <c10/core/DefaultDtype.h>

#include <bit>

#include "dipu/backend/kernels/operands.h"

namespace dipu::backend {
namespace {

constexpr auto kPredictableOps = std::to_array<std::string_view>(
    {"aten::_log_softmax", "aten::_log_softmax_backward_data", "aten::_softmax",
     "aten::_softmax_backward_data", "aten::addmm", "aten::baddbmm", "aten::bmm", "aten::cat",
     "aten::mm"});

struct LayoutSlot {
  c10::SmallVector<int64_t, LayoutKey::kMostWords> key;
  KnownLayout layout;
};

LayoutSlot& slot_for(const LayoutKey& key) {
  constexpr int kBits = 10;
  thread_local std::vector<std::unique_ptr<LayoutSlot>> slots(size_t{1} << kBits);
  uint64_t hash = 0;
  for (const int64_t word : key.words()) hash = (std::rotl(hash, 5) ^ word) * 0x9e3779b97f4a7c15;
  std::unique_ptr<LayoutSlot>& slot = slots[hash >> (64 - kBits)];
  if (slot == nullptr) slot = std::make_unique<LayoutSlot>();
  return *slot;
}

}  // namespace

bool has_predictable_layout(const c10::OperatorHandle& op) {
  return op.schema().returns().size() == 1 &&
         (op.hasTag(at::Tag::pointwise) ||
          std::ranges::find(kPredictableOps, op.schema().name()) != kPredictableOps.end());
}

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): only what was added is read.
LayoutKey::LayoutKey(const c10::OperatorHandle& op) {
  words_[size_++] = reinterpret_cast<intptr_t>(&op.schema());
  words_[size_++] = static_cast<int64_t>(c10::get_default_dtype_as_scalartype());
}

void LayoutKey::add(Tag tag, int64_t word) {
  if (!has_room_for(2)) return;
  words_[size_++] = static_cast<int64_t>(tag);
  words_[size_++] = word;
}

void LayoutKey::add(const at::Tensor& tensor) {
  is_whole_ &= tensor.defined() && is_plain(tensor);
  if (!is_whole_) return;
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  const c10::IntArrayRef sizes = impl.sizes();
  const c10::IntArrayRef strides = impl.strides();
  if (!has_room_for(1 + (2 * sizes.size()))) return;
  const c10::Device device = impl.device();
  words_[size_++] = std::bit_cast<int64_t>(std::array<uint8_t, 8>{
      static_cast<uint8_t>(Tag::kTensor), static_cast<uint8_t>(sizes.size()),
      static_cast<uint8_t>(tensor.scalar_type()), static_cast<uint8_t>(device.type()),
      static_cast<uint8_t>(device.index()), static_cast<uint8_t>(impl.is_wrapped_number())});
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    words_[size_++] = sizes[dim];
    words_[size_++] = strides[dim];
  }
}

void LayoutKey::add(const at::Scalar& number) {
  if (number.type() == at::kLong) return add(Tag::kInteger, number.toLong());
  if (number.type() == at::kDouble)
    return add(Tag::kReal, std::bit_cast<int64_t>(number.toDouble()));
  is_whole_ = false;
}

void LayoutKey::add(const c10::IValue& value) {
  if (value.isTensor()) return add(value.toTensor());
  if (value.isInt() || value.isDouble()) return add(value.toScalar());
  if (value.isBool()) return add(Tag::kBool, value.toBool() ? 1 : 0);
  if (value.isNone()) return add(Tag::kNone, 0);
  is_whole_ &= value.isList();
  if (!is_whole_) return;
  add(Tag::kList, std::ssize(value.toListRef()));
  for (const c10::IValue& item : value.toListRef()) add(item);
}

std::optional<KnownLayout> known_layout(const LayoutKey& key) {
  if (!key.is_whole()) return std::nullopt;
  const LayoutSlot& slot = slot_for(key);
  return key.words().equals(slot.key) ? std::optional(slot.layout) : std::nullopt;
}

void remember_layout(const LayoutKey& key, const at::Tensor& result) {
  if (!key.is_whole()) return;
  LayoutSlot& slot = slot_for(key);
  slot.layout = {result.device().index(), result.scalar_type(), at::DimVector(result.sizes()),
                 at::DimVector(result.strides())};
  slot.key.assign(key.words().begin(), key.words().end());
}

}  // namespace dipu::backend
