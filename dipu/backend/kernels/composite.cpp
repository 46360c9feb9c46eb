// A composite op, such as attention, that the vendor supplies whole. It is met above autograd,
// because PyTorch has no derivative for it, only for its parts. The next step decomposes it.
#include <torch/csrc/autograd/custom_function.h>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/base/recorder.h"
#include "dipu/backend/kernels/call.h"
#include "dipu/backend/kernels/direct.h"
#include "dipu/backend/kernels/operands.h"

namespace dipu::backend {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// A call that has run, with None in the place of every tensor: autograd saves those itself.
struct Forward final : torch::CustomClassHolder {
  const Planner* planner = nullptr;
  Stack values;                // Arguments, results and state.
  std::vector<size_t> places;  // Of the saved tensors in `values`.
  std::optional<RandomDraw> draw;
};

bool is_defined(const IValue& value) { return value.isTensor() && value.toTensor().defined(); }

// Fills the defined tensors of `gradients`.
void run_backward(const Forward& forward, const Stack& values, const variable_list& gradients) {
  const Planner& planner = *forward.planner;
  const auto any = std::ranges::find_if(gradients, &Tensor::defined);
  if (any == gradients.end()) return;
  for (const IValue& value : values) {
    TORCH_CHECK_NOT_IMPLEMENTED(!is_defined(value) || is_plain(value.toTensor()),
                                "The backward of vendor ", vendor()->name, "'s kernel for ",
                                planner.op.operator_name(),
                                " needs plain tensors, not batched "
                                "gradients or freed storages. Name the op in "
                                "DIPU_FORCE_FALLBACK_OPS_LIST.");
  }
  Stream& stream = current_stream_at(any->device().index());
  recorder().refuse(stream, "The backward of a fused op whose forward ran before the capture");
  const auto run = [&] {
    KernelCall call(planner.kernel.listed(), stream, values.size(), gradients.size());
    for (size_t i = 0; i < values.size(); ++i) call.argument(i) = call.describe(values[i], false);
    for (size_t i = 0; i < gradients.size(); ++i)
      call.result(i) = call.describe(gradients[i], true);
    call.draw = forward.draw;
    return call.run(planner.kernel->backward, planner.op);
  };
  const auto arguments = [&] { return c10::ArrayRef(values).slice(0, planner.roles.size()); };
  TORCH_CHECK(launch_kernel(planner.op, stream, arguments, run), "Vendor ", vendor()->name,
              " declined the backward of ", planner.op.operator_name(),
              " after it had run the forward. Name the op in DIPU_FORCE_FALLBACK_OPS_LIST.");
}

struct VendorComposite : torch::autograd::Function<VendorComposite> {
  // `inputs` are the arguments that are tensors. `*made` has those, the results and the state.
  static variable_list forward(AutogradContext* context, at::TensorList /*inputs*/,
                               const c10::intrusive_ptr<Forward>* call, Stack* made) {
    Forward& forward = **call;
    const size_t first_result = forward.planner->roles.size();
    const size_t first_state = first_result + forward.planner->op.schema().returns().size();
    variable_list saved;
    variable_list outputs;
    for (size_t i = 0; i < made->size(); ++i) {
      const IValue& value = (*made)[i];
      forward.values.push_back(value.isTensor() ? IValue() : value);
      if (!is_defined(value)) continue;
      forward.places.push_back(i);
      saved.push_back(value.toTensor());
      if (i >= first_result && i < first_state) outputs.push_back(value.toTensor());
    }
    context->save_for_backward(saved);
    context->saved_data["call"] = IValue::make_capsule(*call);
    return outputs;
  }

  static variable_list backward(AutogradContext* context, const variable_list& incoming) {
    const auto& forward = static_cast<const Forward&>(*context->saved_data["call"].toCapsule());
    const c10::OperatorHandle& op = forward.planner->op;
    TORCH_CHECK_NOT_IMPLEMENTED(!at::GradMode::is_enabled(), "The kernel of vendor ",
                                vendor()->name, " for ", op.operator_name(),
                                " has no second derivative, which create_graph=True asks for. "
                                "Name the op in DIPU_FORCE_FALLBACK_OPS_LIST.");
    const size_t count = forward.planner->roles.size();
    const variable_list saved = context->get_saved_variables();
    Stack values = forward.values;
    Stack result_gradients(op.schema().returns().size());
    variable_list gradients(count);
    variable_list outgoing;
    auto next_incoming = incoming.begin();
    for (size_t i = 0; i < saved.size(); ++i) {
      const size_t place = forward.places[i];
      values[place] = saved[i];
      if (place < count) {
        if (context->needs_input_grad(i)) {
          gradients[place] = new_tensor(current_stream_at(saved[i].device().index()),
                                        saved[i].scalar_type(), saved[i].sizes());
        }
        outgoing.push_back(gradients[place]);
      } else if (place - count < result_gradients.size()) {
        result_gradients[place - count] =
            (next_incoming++)->resolve_conj().resolve_neg().contiguous();
      }
    }
    values.insert(values.begin() + static_cast<ptrdiff_t>(count), result_gradients.begin(),
                  result_gradients.end());
    run_backward(forward, values, gradients);
    outgoing.resize(outgoing.size() + 2);  // The forward's other two arguments.
    return outgoing;
  }
};

// Flash attention gives no gradient for its mask, and a backward cannot decline.
bool has_learned_mask(c10::ArrayRef<IValue> arguments) {
  const IValue& mask = arguments[3];
  return is_defined(mask) && mask.toTensor().requires_grad() && at::GradMode::is_enabled();
}

class CompositePlanner final : public DirectPlanner {
 public:
  using DirectPlanner::DirectPlanner;

  [[nodiscard]] const char* takes() const override {
    return "the whole op, unless autocast or a transform needs its parts";
  }

  bool try_run(Stack& stack) const override {
    const c10::ArrayRef<IValue> arguments = arguments_on(stack);
    if (is_attention_ && (!may_fuse_attention() || has_learned_mask(arguments))) return false;
    bool wants_gradient = false;
    bool can_give_gradient = kernel->backward != nullptr;
    bool has_tangent = false;
    variable_list inputs;
    for (const IValue& argument : arguments) {
      if (is_defined(argument)) inputs.push_back(argument.toTensor());
      for_each_tensor(argument, [&](const Tensor& tensor) {
        wants_gradient |= tensor.requires_grad() && at::GradMode::is_enabled();
        can_give_gradient &= !tensor.requires_grad() || (argument.isTensor() && !tensor.is_cpu());
        has_tangent |= tensor._fw_grad(0).defined();
      });
    }
    if (has_tangent || (wants_gradient && !can_give_gradient)) return false;
    if (!wants_gradient) return DirectPlanner::try_run(stack);

    std::optional<Outcome> outcome = call(arguments);
    if (!outcome) return false;
    const auto forward = c10::make_intrusive<Forward>();
    forward->planner = this;
    forward->draw = outcome->draw;
    Stack made = arguments.vec();
    made.insert(made.end(), outcome->results.begin(), outcome->results.end());
    const variable_list outputs = VendorComposite::apply(at::TensorList(inputs), &forward, &made);
    outcome->results.resize(op.schema().returns().size());
    auto output = outputs.begin();
    for (IValue& result : outcome->results) {
      if (is_defined(result)) result = *output++;
    }
    return finish(stack, outcome->results);
  }

 private:
  bool is_attention_ = op.schema().name() == "aten::scaled_dot_product_attention";
};

}  // namespace

Planners composite_planners(const VendorKernel& kernel) {
  Planners planners;
  const c10::FunctionSchema& schema = kernel.op().schema();
  if (!schema.is_mutable() && DirectPlanner::can_serve(schema)) {
    planners.push_back(std::make_unique<CompositePlanner>(kernel, kernel.op(), Form::kFunctional));
  }
  return planners;
}

}  // namespace dipu::backend
