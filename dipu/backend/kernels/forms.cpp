#include "dipu/backend/kernels/forms.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/native/Resize.h>

#include <unordered_map>

#include "dipu/backend/base/registrar.h"
#include "dipu/backend/base/tiling.h"
#include "dipu/backend/kernels/operands.h"

namespace dipu::backend {
namespace {

const std::vector<c10::OperatorHandle>& overloads_of(const std::string& name) {
  static auto* const by_name = [] {
    auto* table = new std::unordered_map<std::string, std::vector<c10::OperatorHandle>>;
    for (const c10::OperatorHandle& op : defined_ops()) (*table)[op.schema().name()].push_back(op);
    return table;
  }();
  return (*by_name)[name];
}

bool takes_the_same(const c10::FunctionSchema& functional, const c10::FunctionSchema& other,
                    size_t outs) {
  const std::vector<c10::Argument>& arguments = other.arguments();
  if (arguments.size() != functional.arguments().size() + outs) return false;
  const auto first_out = arguments.end() - static_cast<ptrdiff_t>(outs);
  return std::all_of(first_out, arguments.end(), std::mem_fn(&c10::Argument::is_out)) &&
         std::equal(arguments.begin(), first_out, functional.arguments().begin(),
                    [](const c10::Argument& one, const c10::Argument& another) {
                      return one.name() == another.name() &&
                             *one.real_type() == *another.real_type();
                    });
}

bool can_stand_for(const at::Tensor& result, const at::Tensor& written,
                   c10::ArrayRef<c10::IValue> inputs, bool may_be_inputs) {
  bool can = at::has_internal_overlap(written) != at::MemOverlap::Yes;
  // One that has to grow may grow into an input.
  const bool keeps_its_size = written.sizes() == result.sizes();
  for (const c10::IValue& input : inputs) {
    for_each_tensor(input, [&](const at::Tensor& read) {
      can &= keeps_its_size ? is_safe_to_write(written, read, may_be_inputs)
                            : !written.is_alias_of(read);
    });
  }
  return can;
}

}  // namespace

std::vector<std::pair<c10::OperatorHandle, Form>> forms_of(const c10::OperatorHandle& op) {
  const c10::FunctionSchema& schema = op.schema();
  if (schema.is_mutable()) {
    return {{op, schema.arguments().back().is_out() ? Form::kOut : Form::kInPlace}};
  }
  std::vector<std::pair<c10::OperatorHandle, Form>> forms = {{op, Form::kFunctional}};
  for (const c10::OperatorHandle& other : overloads_of(schema.name() + "_")) {
    if (takes_the_same(schema, other.schema(), 0)) forms.emplace_back(other, Form::kInPlace);
  }
  for (const c10::OperatorHandle& other : overloads_of(schema.name())) {
    if (other != op && takes_the_same(schema, other.schema(), schema.returns().size())) {
      forms.emplace_back(other, Form::kOut);
    }
  }
  return forms;
}

bool is_safe_to_write(const at::Tensor& written, const at::Tensor& read, bool may_be_same) {
  if (!written.is_alias_of(read)) return true;
  const at::MemOverlapStatus overlap = at::get_overlap_status(written, read);
  return overlap == at::MemOverlapStatus::No ||
         (may_be_same && overlap == at::MemOverlapStatus::Full && is_laid_out_alike(written, read));
}

bool OutArguments::adopt(Results& results, bool may_be_inputs) const {
  for (size_t i = 0; i < results.size(); ++i) {
    const at::Tensor& out = outs_[i].toTensor();
    if (tiling_of(out) != nullptr || out.dtype() != results[i].dtype() ||
        !can_stand_for(results[i], out, inputs_, may_be_inputs)) {
      return false;
    }
    if (is_laid_out_alike(out, results[i])) results[i] = out;
  }
  return true;
}

bool adopt_first(c10::ArrayRef<c10::IValue> arguments, Results& results, bool is_pointwise) {
  const at::Tensor& first = arguments[0].toTensor();
  if (results.size() != 1 || first.sizes() != results[0].sizes() ||
      !can_stand_for(results[0], first, arguments.slice(1), is_pointwise)) {
    return false;
  }
  if (first.dtype() != results[0].dtype()) {
    return is_pointwise && c10::canCast(results[0].scalar_type(), first.scalar_type());
  }
  results[0] = first;
  return true;
}

void OutArguments::deliver(Results& results) const {
  const BelowAutograd below_autograd;
  for (size_t i = 0; i < results.size(); ++i) {
    const at::Tensor& out = outs_[i].toTensor();
    if (out.is_same(results[i])) continue;
    if (at::native::resize_output(out, results[i].sizes())) {
      out.as_strided_(results[i].sizes(), results[i].strides());
    }
    results[i] = out.copy_(results[i]);
  }
}

}  // namespace dipu::backend
