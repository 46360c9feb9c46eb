// DIPU_DUMP_OP_ARGS.
#include <c10/core/ScalarType.h>
#include <c10/util/Load.h>
#include <c10/util/accumulate.h>

#include <array>
#include <cstring>
#include <sstream>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/launch/composition.h"
#include "dipu/backend/observers/install.h"
#include "dipu/core/support/text.h"
#include "dipu/core/tiling/layout.h"

namespace dipu::backend {
namespace {

constexpr int64_t kArgumentsLevel = 2;
constexpr int64_t kValuesLevel = 3;
constexpr int64_t kMostValues = 64;

using Printer = void (*)(std::ostream& text, const void* element);

template <typename Element>
void print_as(std::ostream& text, const void* element) {
  const auto value = c10::load<Element>(element);
  if constexpr (std::is_integral_v<Element>) {
    text << +value;
  } else if constexpr (c10::is_complex<Element>::value) {
    text << '(' << value.real() << ", " << value.imag() << ')';
  } else {
    text << value;
  }
}

Printer printer_for(c10::ScalarType dtype) {
  switch (dtype) {
#define DIPU_CASE(Element, name) \
  case c10::ScalarType::name:    \
    return print_as<Element>;
    AT_FORALL_SCALAR_TYPES_WITH_COMPLEX(DIPU_CASE)
    DIPU_CASE(uint16_t, UInt16)
    DIPU_CASE(uint32_t, UInt32)
    DIPU_CASE(uint64_t, UInt64)
#undef DIPU_CASE
    default:
      return nullptr;
  }
}

int64_t strided_place(const Operand& operand, int64_t index) {
  int64_t place = operand.offset;
  for (size_t dimension = operand.sizes.size(); dimension-- > 0;) {
    place += index % operand.sizes[dimension] * operand.strides[dimension];
    index /= operand.sizes[dimension];
  }
  return place;
}

// Straight from the vendor, so that a report of fallbacks does not count these bytes.
void read(const Operand& operand, void* element, const void* address, size_t bytes) {
  if (operand.device.is_cpu()) {
    std::memcpy(element, address, bytes);
  } else {
    vendor().call("read a value to print", vendor()->copy,
                  device_at(operand.device.index()).ordinal(), DIPU_COPY_DEVICE_TO_HOST, element,
                  address, bytes);
  }
}

// Waits for the current stream of the operand's device, and prints " = [1, 2, ...]": its first
// elements, in row-major order. Prints nothing if they cannot be read as numbers.
void print_values(std::ostream& text, const Operand& operand) {
  const Printer print = printer_for(operand.dtype);
  const bool is_on_device = operand.device.type() == device_type();
  if (print == nullptr || operand.storage == nullptr ||
      !(is_on_device || operand.device.is_cpu())) {
    return;
  }
  if (is_on_device) current_stream_at(operand.device.index()).synchronize();
  const size_t bytes = c10::elementSize(operand.dtype);

  const bool is_tiled = operand.format != DIPU_FORMAT_STRIDED;
  const TiledLayout layout =
      is_tiled ? lay_out(operand.format, operand.sizes, bytes) : TiledLayout();
  const int64_t count = c10::multiply_integers(operand.sizes);
  text << " = [";
  for (int64_t index = 0; index < std::min(count, kMostValues); ++index) {
    const size_t place = is_tiled ? tiled_place(layout, index) : strided_place(operand, index);
    if ((place + 1) * bytes > operand.storage_bytes) break;  // The program shrank the storage.
    alignas(c10::complex<double>) std::array<std::byte, sizeof(c10::complex<double>)> element{};
    read(operand, element.data(), static_cast<const std::byte*>(operand.storage) + place * bytes,
         bytes);
    text << (index > 0 ? ", " : "");
    print(text, element.data());
  }
  text << (count > kMostValues ? ", ...]" : "]");
}

void print_geometry(std::ostream& line, const Operand& operand) {
  line << c10::getDtypeNames(operand.dtype).first;
  if (operand.storage == nullptr && operand.sizes.empty()) {
    line << " on " << operand.device << ", not strided";
    return;
  }
  line << c10::IntArrayRef(operand.sizes) << " on " << operand.device;
  if (operand.format != DIPU_FORMAT_STRIDED) {
    line << ", " << name_of(operand.format);
    return;
  }
  line << ", strides " << c10::IntArrayRef(operand.strides) << ", offset " << operand.offset;
}

// What such an argument holds beforehand means nothing.
bool is_only_written(const Launch& launch, const Operand& operand) {
  return operand.is_written && (launch.op.operator_name().name == "aten::copy_" ||
                                launch.op.schema().arguments()[operand.argument].is_out());
}

class OpDump final : public LaunchHook {
 public:
  explicit OpDump(int64_t level) : level_(level) {}

  void around(const Launch& launch, c10::function_ref<void()> run) override {
    std::ostringstream text;
    text << kind_name(launch.kind) << ' ' << launch.op.operator_name() << " on device "
         << launch.stream->device().index() << ", stream " << launch.stream->id();
    if (this_composition.op != nullptr) {
      text << ", composing " << this_composition.op->operator_name();
    }
    if (level_ >= kArgumentsLevel) print_arguments(text, launch);
    notice(text.str());
    run();
    if (launch.is_declined) notice(concat("the kernel declined ", launch.op.operator_name()));
  }

 private:
  void print_arguments(std::ostream& text, const Launch& launch) const {
    const std::vector<c10::Argument>& declared = launch.op.schema().arguments();
    auto operand = launch.operands.begin();
    for (size_t i = 0; i < launch.scalars.size() && i < declared.size(); ++i) {
      const bool is_list = declared[i].type()->kind() == c10::TypeKind::ListType;
      size_t count = 0;
      for (; operand != launch.operands.end() && operand->argument == i; ++operand, ++count) {
        text << "\n  " << declared[i].name() << (is_list ? concat('[', count, ']') : "") << ": ";
        print_geometry(text, *operand);
        if (level_ >= kValuesLevel && !is_only_written(launch, *operand)) {
          print_values(text, *operand);
        }
      }
      if (count == 0) text << "\n  " << declared[i].name() << ": " << launch.scalars[i];
    }
    if (launch.random) {
      text << "\n  random: seed " << launch.random->seed << ", offset " << launch.random->offset;
    }
  }

  int64_t level_;
};

}  // namespace

std::shared_ptr<LaunchHook> make_op_dump(int64_t level) { return std::make_shared<OpDump>(level); }

}  // namespace dipu::backend
