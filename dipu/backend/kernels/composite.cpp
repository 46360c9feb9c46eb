// A composite op, such as attention, that the vendor supplies whole. It is met above autograd,
// because PyTorch has no derivative for it, only for its parts. The next step decomposes it.
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>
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
  Stack values;                 // Arguments, results and state.
  std::vector<size_t> places;   // Of the saved tensors in `values`.
  std::vector<size_t> outputs;  // Which of the schema's results are tensors.
  std::optional<RandomDraw> draw;
};

bool is_defined(const IValue& value) { return value.isTensor() && value.toTensor().defined(); }

// While it is set, kernels leave composite ops to their parts.
thread_local bool wants_parts = false;

bool is_dropout(const c10::OperatorHandle& op) { return op.schema().name() == "aten::dropout"; }

// `values` are as `DipuKernel::backward` takes them. It puts a gradient at each `wanted` place.
struct Backward {
  const Forward& forward;
  Stack values;
  std::vector<size_t> wanted;
  variable_list gradients = variable_list(forward.planner->roles.size());

  void run() {
    const c10::OperatorHandle& op = forward.planner->op;
    const bool builds_graph = at::GradMode::is_enabled();
    if (wanted.empty() || (!builds_graph && by_kernel())) return;
    if (!forward.draw) return by_parts();
    TORCH_CHECK_NOT_IMPLEMENTED(is_dropout(op) || !builds_graph, "The kernel of vendor ",
                                vendor()->name, " for ", op.operator_name(),
                                " has no second derivative, which create_graph=True asks for. "
                                "Name the op in DIPU_FORCE_FALLBACK_OPS_LIST.");
    TORCH_CHECK_NOT_IMPLEMENTED(
        is_dropout(op) && by_factors(), "Vendor ", vendor()->name, " cannot give the backward of ",
        op.operator_name(),
        " after it has run the forward, as for batched gradients or freed storages. Name the op "
        "in DIPU_FORCE_FALLBACK_OPS_LIST.");
  }

  bool by_kernel() {
    const Planner& planner = *forward.planner;
    const auto is_unusual = [](const IValue& value) {
      return is_defined(value) && !is_plain(value.toTensor());
    };
    const bool takes_strides = planner.kernel.has(DIPU_KERNEL_BACKWARD_TAKES_STRIDES);
    for (IValue& incoming : result_gradients()) {
      if (!is_defined(incoming)) continue;
      const Tensor resolved = incoming.toTensor().resolve_conj().resolve_neg();
      incoming = takes_strides ? resolved : resolved.contiguous();
    }
    if (std::ranges::any_of(values, is_unusual)) return false;
    Stream& stream = current_stream_at(values[wanted[0]].toTensor().device().index());
    recorder().refuse(stream, "The backward of a fused op whose forward ran before the capture");
    for (const size_t place : wanted) {
      const Tensor& input = values[place].toTensor();
      const bool is_alike = takes_strides && input.is_non_overlapping_and_dense();
      gradients[place] = new_tensor(stream, input.scalar_type(), input.sizes(),
                                    is_alike ? input.strides() : c10::IntArrayRef());
    }
    const auto run = [&] {
      KernelCall call(planner.kernel.listed(), stream, values.size(), gradients.size());
      for (size_t i = 0; i < values.size(); ++i) call.argument(i) = call.describe(values[i], false);
      for (size_t i = 0; i < gradients.size(); ++i)
        call.result(i) = call.describe(gradients[i], true);
      call.draw = forward.draw;
      return call.run(planner.kernel->backward, planner.op);
    };
    const auto arguments = [&] { return c10::ArrayRef(values).slice(0, gradients.size()); };
    return launch_kernel(planner.op, stream, arguments, run);
  }

  // Runs the forward again as its parts, whose derivatives PyTorch has to any order.
  void by_parts() {
    const Planner& planner = *forward.planner;
    const bool builds_graph = at::GradMode::is_enabled();
    Stack stack = c10::ArrayRef(values).slice(0, gradients.size()).vec();
    variable_list inputs;
    {
      const at::AutoGradMode records(true);
      const c10::impl::ExcludeDispatchKeyGuard uncast(c10::autocast_dispatch_keyset);
      // Running statistics must not be updated twice.
      for (size_t i = 0; i < stack.size(); ++i) {
        if (is_defined(stack[i]) && planner.roles[i].is_written) {
          stack[i] = stack[i].toTensor().clone();
        }
      }
      // An input gets a node of its own, so that it gets nothing by way of another input.
      for (const size_t place : wanted) {
        stack[place] = inputs.emplace_back(stack[place].toTensor().alias());
      }
      wants_parts = true;
      const auto restore = c10::make_scope_exit([] { wants_parts = false; });
      planner.op.callBoxed(stack);
    }
    variable_list outputs;
    variable_list incoming;
    for (size_t i = 0; i < stack.size(); ++i) {
      if (!is_defined(stack[i]) || !stack[i].toTensor().requires_grad()) continue;
      outputs.push_back(stack[i].toTensor());
      incoming.push_back(result_gradients()[i].toTensor());
    }
    const variable_list found = torch::autograd::grad(outputs, inputs, incoming, builds_graph,
                                                      builds_graph, /*allow_unused=*/true);
    for (size_t i = 0; i < wanted.size(); ++i) gradients[wanted[i]] = found[i];
  }

  // Dropout's parts would draw another mask. But its gradient of ones is what it multiplies by.
  bool by_factors() {
    const Tensor incoming = result_gradients()[0].toTensor();
    const Tensor& input = values[0].toTensor();
    result_gradients()[0] = input.new_ones(input.sizes());
    if (!by_kernel()) return false;
    gradients[0] = incoming.mul(gradients[0]);
    return true;
  }

  std::span<IValue> result_gradients() {
    return std::span(values).subspan(gradients.size(),
                                     forward.planner->op.schema().returns().size());
  }
};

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
      if (i >= first_result && i < first_state) {
        outputs.push_back(value.toTensor());
        forward.outputs.push_back(i - first_result);
        if (forward.planner->kernel.has(DIPU_KERNEL_BACKWARD_SKIPS_RESULTS)) continue;
      }
      forward.places.push_back(i);
      saved.push_back(value.toTensor());
    }
    context->save_for_backward(saved);
    context->saved_data["call"] = IValue::make_capsule(*call);
    return outputs;
  }

  static variable_list backward(AutogradContext* context, const variable_list& incoming) {
    const auto& forward = static_cast<const Forward&>(*context->saved_data["call"].toCapsule());
    const size_t count = forward.planner->roles.size();
    const variable_list saved = context->get_saved_variables();
    Backward work{forward, forward.values, {}};
    for (size_t i = 0; i < saved.size(); ++i) {
      const size_t place = forward.places[i];
      work.values[place] = saved[i];
      if (place < count && context->needs_input_grad(i)) work.wanted.push_back(place);
    }
    work.values.insert(work.values.begin() + static_cast<ptrdiff_t>(count),
                       forward.planner->op.schema().returns().size(), IValue());
    for (size_t i = 0; i < incoming.size(); ++i) {
      work.result_gradients()[forward.outputs[i]] = incoming[i];
    }
    work.run();
    variable_list outgoing;
    for (const size_t place : forward.places) {
      if (place < count) outgoing.push_back(work.gradients[place]);
    }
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
    if (wants_parts || (is_attention_ && !may_fuse_attention())) return false;
    const c10::ArrayRef<IValue> arguments = arguments_on(stack);
    // It must then give the input itself.
    if (is_dropout_ && (arguments[1].toDouble() == 0 || !arguments[2].toBool())) return false;
    if (is_attention_ && has_learned_mask(arguments)) return false;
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
  bool is_dropout_ = is_dropout(op);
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
