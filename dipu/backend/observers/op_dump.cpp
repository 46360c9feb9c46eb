#include "dipu/backend/observers/op_dump.h"

#include <c10/core/ScalarType.h>

#include <sstream>

#include "dipu/backend/observers/operand_values.h"
#include "dipu/core/support/text.h"
#include "dipu/core/tiling/layout.h"

namespace dipu::backend {
namespace {

constexpr int64_t kArgumentsLevel = 2;
constexpr int64_t kValuesLevel = 3;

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
