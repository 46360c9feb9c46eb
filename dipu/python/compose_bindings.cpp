// Lets the backend call the recipes of torch_dipu._compose.
#include <ATen/ops/empty_strided.h>
#include <torch/csrc/jit/python/pybind_utils.h>

#include "dipu/backend/base/registrar.h"
#include "dipu/backend/composed/composer.h"
#include "dipu/backend/kernels/structured.h"
#include "dipu/backend/launch/composition.h"
#include "dipu/python/bindings.h"

namespace dipu::python {
namespace {

using backend::Recipe;
using c10::IValue;
using torch::jit::Stack;

// Holds the GIL, and keeps torch.compile and `__torch_function__` away from the recipes.
class InPython {
 public:
  InPython() { at::impl::PythonTorchFunctionTLS::set_disabled_state(at::impl::ALL_DISABLED); }
  ~InPython() {
    at::impl::PythonTorchFunctionTLS::set_disabled_state(overrides_);
    Py_XDECREF(PyObject_CallOneArg(set_eval_frame_.ptr(), compiler_.ptr()));
  }
  InPython(const InPython&) = delete;
  InPython& operator=(const InPython&) = delete;

 private:
  py::gil_scoped_acquire gil_;
  py::object set_eval_frame_ =
      py::module_::import("torch._C._dynamo.eval_frame").attr("set_eval_frame");
  py::object compiler_ = set_eval_frame_(py::none());
  at::impl::TorchFunctionDisabledState overrides_ =
      at::impl::PythonTorchFunctionTLS::get_disabled_state();
};

py::object argument_object(const c10::Argument& argument, const IValue& value) {
  if (backend::names_dtype(argument, value)) return py::cast(value.toScalarType());
  if (value.isInt() && backend::kind_of(argument.real_type()) == c10::TypeKind::MemoryFormatType) {
    return py::cast(value.toMemoryFormat());
  }
  if (value.isInt() && backend::kind_of(argument.real_type()) == c10::TypeKind::LayoutType) {
    return py::cast(value.toLayout());
  }
  return torch::jit::toPyObject(value);
}

// Tensors with the sizes, strides and dtypes of a functional op's results. Those of a structured op
// are on the device, and the others on "meta".
py::list models_of(const std::string& name, c10::ArrayRef<IValue> arguments) {
  const std::optional<c10::OperatorHandle> found = backend::find_op(name);
  if (!found) throw py::key_error(name);
  const c10::OperatorHandle& op = *found;
  Stack stack = arguments.slice(0, op.schema().arguments().size()).vec();
  py::list models;
  if (backend::is_structured(op)) {
    for (const at::Tensor& each : backend::plan_results(op, backend::device_at(-1), stack))
      models.append(each);
    return models;
  }
  for (IValue& value : stack) {
    if (value.isDevice()) value = c10::Device(at::kMeta);
    if (value.isGenerator()) value = IValue();
    backend::convert_tensors(value, [](const at::Tensor& tensor) {
      if (tensor.is_cpu() && tensor.dim() == 0) return tensor;
      return at::empty_strided(tensor.sizes(), tensor.strides(),
                               tensor.options().device(at::kMeta));
    });
  }
  op.callBoxed(stack);
  for (IValue& result : stack) models.append(torch::jit::toPyObject(std::move(result)));
  return models;
}

std::optional<Stack> run_recipe(const c10::FunctionSchema& schema, const py::object& recipe,
                                bool& may_differ) {
  const InPython python;
  const py::object results = recipe();
  may_differ |= recipe.attr("met_error").cast<bool>();
  if (results.is_none()) return std::nullopt;
  Stack stack;
  for (size_t i = 0; i < schema.returns().size(); ++i) {
    stack.push_back(torch::jit::toIValue(results[py::int_(i)], schema.returns()[i].type()));
  }
  return stack;
}

class PythonRecipes final : public backend::RecipeBook {
 public:
  std::string sources_for(const c10::OperatorHandle& op, bool has_kernel) override {
    const InPython python;
    return book()
        .attr("sources_for")(c10::toString(op.operator_name()), has_kernel)
        .cast<std::string>();
  }

  std::optional<std::vector<Recipe>> recipes_for(const c10::OperatorHandle& op, bool has_kernel,
                                                 c10::ArrayRef<IValue> arguments,
                                                 const backend::Signature& signature) override {
    const InPython python;
    const c10::FunctionSchema& schema = op.schema();
    py::list plain;
    for (size_t i = 0; i < arguments.size(); ++i)
      plain.append(argument_object(schema.arguments()[i], arguments[i]));
    py::dict free;
    for (const auto& [place, input] : signature.free_numbers)
      free[py::int_(place)] = signature.inputs.tensors[input];
    const py::cpp_function models([arguments](const std::string& name) {
      HANDLE_TH_ERRORS
      return models_of(name, arguments);
      END_HANDLE_TH_ERRORS_PYBIND
    });
    const py::object found = book().attr("attempts_for")(c10::toString(op.operator_name()),
                                                         has_kernel, plain, free, models);
    if (found.is_none()) return std::nullopt;
    std::vector<Recipe> recipes;
    for (const py::handle each : found) {
      const std::shared_ptr<py::object> held(
          new py::object(py::reinterpret_borrow<py::object>(each)), [](const py::object* object) {
            const py::gil_scoped_acquire gil;
            delete object;
          });
      recipes.push_back(
          {[&schema, held](bool& may_differ) { return run_recipe(schema, *held, may_differ); },
           each.attr("needs_free_values").cast<bool>()});
    }
    return recipes;
  }

 private:
  static py::module_ book() { return py::module_::import("torch_dipu._compose"); }
};

}  // namespace

void bind_compose(py::module_& module) {
  backend::recipe_book = new PythonRecipes;
  module.def("number_tensor", [](const py::handle& number) {
    return backend::number_tensor(torch::jit::toIValue(number, c10::NumberType::get()).toScalar());
  });
  // Through `torch.ops`, the result would become a Python float, and so a constant of the plan.
  module.def("calculate", [](const at::Tensor& x, const std::string& sign, const at::Tensor& y) {
    Stack stack = {x, sign, y};
    backend::find_op("dipu::calculate").value().callBoxed(stack);
    return stack.back().toTensor();
  });
  module.def("has_kernel_for", backend::has_kernel_for);
  module.def("may_give_up_recipe", [] { return backend::this_composition.may_give_up; });
  module.def("keep_recipe", [] { backend::this_composition.may_give_up = false; });
  module.def("forget_plans", backend::forget_plans);
  module.def("planned_parts_of", [](const std::string& name) {
    py::list parts;
    if (const auto op = backend::find_op(name)) {
      for (const auto& part : backend::planned_parts_of(*op))
        parts.append(c10::toString(part.operator_name()));
    }
    return parts;
  });
}

}  // namespace dipu::python
