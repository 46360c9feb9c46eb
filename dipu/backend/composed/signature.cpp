#include "dipu/backend/composed/signature.h"

#include <ATen/Context.h>
#include <ATen/ScalarOps.h>

#include <array>
#include <cmath>
#include <unordered_map>

#include "dipu/backend/base/arguments.h"

namespace dipu::backend {
namespace {

// Where `lerp` changes its formula, and then where some dtype's range ends. The least of a signed
// integer is 1 further from 0.
constexpr std::array kRangeEnds = {0.5,     1.0,        127.0,         128.0,      255.0,
                                   32767.0, 32768.0,    65504.0,       0x1p31 - 1, 0x1p31,
                                   0x1p63,  0x1.fep127, 0x1.fffffep127};

template <typename Value>
void append(std::string& key, const Value& value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

bool is_special(double number) {
  const double size = std::abs(number);
  return !std::isfinite(number) || size == 0.5 || (size <= 3 && size == std::floor(size));
}

// Only an int or a float, and only where the schema has no integer type for it.
std::optional<at::Scalar> free_number_in(const c10::Argument& argument, const IValue& value) {
  std::optional<at::Scalar> number;
  if (value.isTensor()) {
    const Tensor& tensor = value.toTensor();
    if (!tensor.defined() || !tensor.unsafeGetTensorImpl()->is_wrapped_number()) return {};
    if (tensor.scalar_type() == at::kDouble) number = *tensor.const_data_ptr<double>();
    if (tensor.scalar_type() == at::kLong) number = *tensor.const_data_ptr<int64_t>();
  } else if (value.isDouble() ||
             (value.isInt() && kind_of(argument.type()) == c10::TypeKind::NumberType)) {
    number = value.toScalar();
  }
  return number && !is_special(number->toDouble()) ? number : std::nullopt;
}

class KeyWriter {
 public:
  explicit KeyWriter(Signature& signature) : key_(&signature.key), inputs_(&signature.inputs) {}

  void add(const IValue& value) {
    std::string& key = *key_;
    if (value.isTensor()) return add_tensor(value.toTensor());
    if (value.isInt()) {
      append(key += 'i', value.toInt());
    } else if (value.isDouble()) {
      append(key += 'd', value.toDouble());
    } else if (value.isBool()) {
      key += value.toBool() ? 'y' : 'n';
    } else if (value.isList()) {
      append(key += '[', value.toListRef().size());
      for (const IValue& item : value.toListRef()) add(item);
    } else if (value.isGenerator()) {
      key += 'g';
      inputs_->generator = value;
    } else if (value.isComplexDouble()) {
      append(key += 'c', value.toComplexDouble());
    } else {
      (key += '"') += value.isNone() ? "" : c10::str(value);
      key += '\0';
    }
  }

 private:
  void add_tensor(const Tensor& tensor) {
    std::string& key = *key_;
    if (!tensor.defined()) return add(IValue());
    const bool is_number = tensor.unsafeGetTensorImpl()->is_wrapped_number();
    key += is_number ? '#' : tensor.is_cpu() ? 'C' : 'T';
    key += static_cast<char>(tensor.scalar_type());
    if (is_number) key.append(static_cast<const char*>(tensor.const_data_ptr()), tensor.itemsize());
    append(key, static_cast<int32_t>(tensor.dim()));
    for (const c10::IntArrayRef list : {tensor.sizes(), tensor.strides()}) {
      key.append(reinterpret_cast<const char*>(list.data()), list.size() * sizeof(int64_t));
    }
    auto& seen = inputs_->tensors;
    if (const std::optional<size_t> place = earlier_over(tensor.storage())) {
      const Tensor& other = seen[*place];
      append(key += other.is_same(tensor) ? '=' : '~', *place);
      append(key, (tensor.storage_offset() * tensor.element_size()) -
                      (other.storage_offset() * other.element_size()));
      // Which of the others over this storage it is, if any.
      append(key, std::ranges::find_if(seen, [&](const Tensor& each) {
                    return each.is_same(tensor);
                  }) - seen.begin());
    }
    seen.push_back(tensor);
  }

  // Lists may be long, and most calls are too short to pay for a map.
  std::optional<size_t> earlier_over(const c10::Storage& storage) {
    constexpr size_t kMostSearched = 16;
    const auto& seen = inputs_->tensors;
    for (size_t i = 0; i < std::min(seen.size(), kMostSearched); ++i) {
      if (seen[i].storage().is_alias_of(storage)) return i;
    }
    if (seen.size() < kMostSearched) return std::nullopt;
    const auto [place, is_new] = later_.emplace(storage.unsafeGetStorageImpl(), seen.size());
    return is_new ? std::nullopt : std::optional(place->second);
  }

  std::string* key_;
  PlanInputs* inputs_;
  std::unordered_map<const c10::StorageImpl*, size_t> later_;
};

}  // namespace

Tensor number_tensor(const at::Scalar& number) {
  Tensor tensor = at::detail::scalar_tensor_static(number, number.type(), at::kCPU);
  tensor.unsafeGetTensorImpl()->set_wrapped_number(true);
  return tensor;
}

Signature::Signature(const c10::OperatorHandle& op, const Device& device,
                     c10::ArrayRef<IValue> arguments) {
  constexpr size_t kUsualLength = 256;
  key.reserve(kUsualLength);
  append(key, reinterpret_cast<uintptr_t>(&op.schema()));
  key += static_cast<char>(device.index());
  key += static_cast<char>(c10::get_default_dtype_as_scalartype());
  key += at::globalContext().deterministicAlgorithms() ? 'D' : 'd';
  KeyWriter writer(*this);
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::optional<at::Scalar> number =
        free_number_in(op.schema().arguments()[i], arguments[i]);
    if (!number) {
      writer.add(arguments[i]);
      continue;
    }
    const double value = number->toDouble();
    key += number->isFloatingPoint() ? (value == std::floor(value) ? 'W' : 'F') : 'I';
    key += value < 0 ? '-' : '+';
    key += static_cast<char>(std::ranges::lower_bound(kRangeEnds, std::abs(value)) -
                             kRangeEnds.begin());
    number->isFloatingPoint() ? append(free_values, value) : append(free_values, number->toLong());
    free_numbers.emplace_back(i, inputs.tensors.size());
    inputs.tensors.push_back(number_tensor(*number));
  }
}

}  // namespace dipu::backend
