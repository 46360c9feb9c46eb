#include "dipu/backend/fallback/touched_elements.h"

#include <ATen/native/Resize.h>
#include <ATen/ops/_unique.h>
#include <ATen/ops/from_blob.h>
#include <sys/mman.h>

#include "dipu/backend/base/arguments.h"
#include "dipu/backend/fallback/compound.h"

namespace dipu::backend {
namespace {

using Picks = IndexedOp::Picks;

// Reads and writes the touched elements of any tensor of the table's shape.
class Touched {
 public:
  Touched(const IndexedOp& indexed, c10::ArrayRef<IValue> arguments) : picks_(indexed.picks) {
    const Tensor& table = arguments[indexed.table].toTensor();
    const IValue* next = &arguments[indexed.table + 1];
    if (next->isInt()) dim_ = (next++)->toInt();
    if (picks_ == Picks::kAdvanced) {
      indices_ = next->toOptionalTensorList();
      return;
    }
    index_ = next->toTensor();
    if (picks_ == Picks::kEntries) {
      for (const Tensor& each : index_._indices().unbind()) indices_.push_back(each);
    } else if (picks_ == Picks::kSlices) {
      const Tensor positions = index_.flatten().to(at::kLong);
      index_ = std::get<0>(
          at::_unique(positions.where(positions.ge(0), positions.add(table.size(dim_)))));
    }
  }

  [[nodiscard]] int64_t dim() const { return dim_; }

  [[nodiscard]] Tensor read(const Tensor& tensor) const {
    if (picks_ == Picks::kSlices) return tensor.movedim(dim_, 0).index_select(0, index_);
    if (picks_ == Picks::kFlat) return tensor.take(index_);
    return indices_.empty() ? tensor.gather(dim_, index_) : tensor.index(indices_);
  }

  void copy(const Tensor& from, const Tensor& to) const {
    const Tensor values = read(from).to(to.scalar_type());
    if (picks_ == Picks::kSlices) {
      to.movedim(dim_, 0).index_copy_(0, index_, values);
    } else if (picks_ == Picks::kFlat) {
      to.put_(index_, values);
    } else if (indices_.empty()) {
      scatter_bits(to, dim_, index_, values);
    } else {
      to.index_put_(indices_, values);
    }
  }

 private:
  Picks picks_;
  int64_t dim_ = 0;
  Tensor index_;
  c10::List<std::optional<Tensor>> indices_;
};

// A wide tensor of the table's shape that takes memory only for the pages that are written. The
// kernel can so keep its indices, and its errors for them. Slices along `dim` lie together.
Tensor blank_table(const Tensor& table, int64_t dim, at::ScalarType wide) {
  const at::ScalarType dtype = table.is_complex() ? c10::toComplexType(wide) : wide;
  const size_t bytes = table.numel() * c10::elementSize(dtype);
  const std::vector<int64_t> sizes = table.movedim(dim, 0).sizes().vec();
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  TORCH_CHECK(memory != MAP_FAILED);
  madvise(memory, bytes, MADV_NOHUGEPAGE);
  return at::from_blob(
             memory, sizes, [bytes](void* address) { munmap(address, bytes); }, dtype)
      .movedim(0, dim);
}

// Whether no input but the table shares memory with what is written, and any `out` suits it.
bool is_usual_call(const IndexedOp& indexed, const c10::FunctionSchema& schema,
                   c10::ArrayRef<IValue> arguments) {
  const Tensor& table = arguments[indexed.table].toTensor();
  if (is_compound(table) || !is_narrow(table.scalar_type()) || table.dim() == 0) return false;
  if (indexed.picks == Picks::kEntries) {
    return schema.name().ends_with('_') && arguments[1].isTensor() &&
           arguments[1].toTensor().is_sparse();
  }
  const bool has_out = indexed.updates && schema.arguments().back().is_out();
  const Tensor& written = has_out ? arguments.back().toTensor() : table;
  bool is_usual =
      written.dtype() == table.dtype() && (written.is_same(table) || !written.is_alias_of(table));
  for (size_t i = 0; i + (has_out ? 1 : 0) < arguments.size(); ++i) {
    if (i == indexed.table) continue;
    for_each_tensor(arguments[i], [&](const Tensor& other) {
      is_usual &= !is_compound(other) && !(indexed.updates && other.is_alias_of(written));
    });
  }
  return is_usual;
}

// `scatter_reduce_.two` for `scatter_reduce.two` and for `scatter_reduce.two_out`.
c10::OperatorHandle in_place_form(const c10::FunctionSchema& schema) {
  const std::string& own = schema.overload_name();
  const std::string overload = own == "out" ? "" : own.substr(0, own.rfind("_out"));
  return c10::Dispatcher::singleton().findSchemaOrThrow((schema.name() + "_").c_str(),
                                                        overload.c_str());
}

}  // namespace

void scatter_bits(const Tensor& to, int64_t dim, const Tensor& index, const Tensor& values) {
  const at::ScalarType bits = to.itemsize() == 2 ? at::kShort : to.scalar_type();
  to.view(bits).scatter_(dim, index, values.view(bits));
}

bool only_moves(const c10::FunctionSchema& schema, c10::ArrayRef<IValue> arguments) {
  const std::optional<int> accumulates = schema.argumentIndexWithName("accumulate");
  return accumulates && !arguments[*accumulates].toBool();
}

bool try_on_touched(const IndexedOp& indexed, const c10::OperatorHandle& op,
                    torch::jit::Stack& stack, c10::function_ref<void()> kernel,
                    const Widths& widths) {
  const c10::FunctionSchema& schema = op.schema();
  const size_t first = stack.size() - schema.arguments().size();
  const c10::ArrayRef<IValue> arguments = torch::jit::last(stack, schema.arguments().size());
  if (!is_usual_call(indexed, schema, arguments)) return false;
  const Tensor table = arguments[indexed.table].toTensor();
  const std::optional<int> value = schema.argumentIndexWithName("value");
  if (value && !schema.argumentIndexWithName("reduce")) {
    table.new_full({2}, arguments[*value].toScalar());  // For its error, if that overflows.
  }
  std::optional<Touched> touched;
  Tensor wide;
  try {
    wide = blank_table(table, touched.emplace(indexed, arguments).dim(), widths.wide);
    touched->copy(table, wide);
  } catch (const c10::Error&) {
    return false;
  }
  stack[first + indexed.table] = wide;
  if (!indexed.updates) {
    run_widened(op, stack, kernel, widths);
    return true;
  }

  Tensor result = table;
  if (schema.name().ends_with('_')) {
    run_widened(op, stack, kernel, widths);
  } else {
    result = schema.arguments().back().is_out() ? torch::jit::pop(stack).toTensor()
                                                : table.new_empty(table.sizes());
    const c10::OperatorHandle in_place = in_place_form(schema);
    run_widened(in_place, stack, [&] { in_place.callBoxed(stack); }, widths);
    at::native::resize_output(result, table.sizes());
    result.copy_(table);
  }
  touched->copy(wide, result);
  stack.back() = result;
  return true;
}

}  // namespace dipu::backend
