#include "dipu/backend/dispatch/autocompare.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/scalar_tensor.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <limits>
#include <string_view>
#include <unordered_map>

#include "dipu/backend/base/arguments.h"
#include "dipu/backend/base/registrar.h"
#include "dipu/backend/kernels/vendor_kernel.h"
#include "dipu/core/support/text.h"

namespace dipu::backend {
namespace {

using at::Tensor;
using c10::IValue;
using torch::jit::Stack;

constexpr double kAbsoluteTolerance = 1e-5;
// What the roundings in a long float32 sum of products come to, for each term.
constexpr double kFloat32Noise = 0x1p-19;
// With more terms, some of the CPU's own float32 kernels drift.
constexpr int64_t kLongSum = 1 << 16;
// Odd numbers with well-mixed bits, one for each trial.
constexpr std::array<int64_t, 3> kMultipliers = {0x2545F4914F6CDD1D, 0x5851F42D4C957F2D,
                                                 0x14057B7EF767814F};

// Wider dtypes would change what the first of these mean, and gain nothing for the lookups.
constexpr auto kRunAsCalled = std::to_array<std::string_view>(
    {"_to_copy", "view_copy", "nan_to_num", "nextafter", "eq", "ne", "lt", "le", "gt", "ge", "isin",
     "embedding", "index", "index_select", "gather", "take"});
// CUDA rounds these ops' limits and divisors to the tensor's dtype, which can move a step.
constexpr auto kHaveRoundedSteps = std::to_array<std::string_view>(
    {"threshold", "threshold_backward", "hardtanh_backward", "hardshrink", "hardshrink_backward",
     "softshrink", "softshrink_backward", "histc", "remainder", "fmod"});
// These may return the place of any one of several equal values.
constexpr auto kBreakTiesFreely = std::to_array<std::string_view>(
    {"sort", "argsort", "topk", "kthvalue", "median", "nanmedian", "mode"});

bool is_one_of(const c10::FunctionSchema& schema, c10::ArrayRef<std::string_view> names) {
  return std::ranges::find(names, stem_of(schema)) != names.end();
}

bool has_16_bits(at::ScalarType dtype) { return dtype == at::kHalf || dtype == at::kBFloat16; }

// `real` is float32 or float64. Only the dtypes that are less precise change.
at::ScalarType raised_to(at::ScalarType real, at::ScalarType dtype) {
  if (has_16_bits(dtype) || dtype == at::kFloat) return real;
  const bool is_complex = dtype == at::kComplexHalf || dtype == at::kComplexFloat;
  return is_complex ? c10::toComplexType(real) : dtype;
}

Tensor in_doubles(const Tensor& values) {
  return values.to(values.is_complex() ? at::kComplexDouble : at::kDouble);
}

// DIPU's, or two steps of a 16-bit dtype, since right kernels round differently.
double relative_tolerance(at::ScalarType dtype) {
  const at::ScalarType real = c10::toRealValueType(dtype);
  return real == at::kHalf ? 0x1p-9 : real == at::kBFloat16 ? 0x1p-6 : 1e-4;
}

// Which elements pass, if `noise` is allowed on top of the tolerance.
Tensor agreeing_elements(const Tensor& got, const Tensor& wanted, const Tensor& noise = {}) {
  const at::ScalarType dtype = got.scalar_type();
  if (c10::isIntegralType(dtype, /*includeBool=*/true)) return got.eq(wanted);
  Tensor ours = in_doubles(got);
  const Tensor theirs = in_doubles(wanted);
  const Tensor same = ours.isclose(in_doubles(wanted.to(dtype)), 0, 0, /*equal_nan=*/true);
  if (dtype == at::kHalf) {  // Its infinity is a small step from its largest number.
    const double largest = std::numeric_limits<at::Half>::max();
    ours = ours.clamp(-largest, largest);
  }
  const Tensor allowed =
      theirs.abs().nan_to_num(0, 0).mul(relative_tolerance(dtype)).add(kAbsoluteTolerance);
  return same.logical_or(ours.sub(theirs).abs().le(noise.defined() ? allowed.add(noise) : allowed));
}

bool holds_everywhere(const Tensor& flags) { return flags.all().item<bool>(); }

struct NamedValues {
  std::string label;
  Tensor values;  // On the CPU, or undefined.
  bool is_computed;
};
// A call's results, then its arguments as it left them.
using CallValues = std::vector<NamedValues>;

void add_values(const std::string& label, const IValue& value, bool is_computed, CallValues& all) {
  if (value.isTensor()) {
    const Tensor& tensor = value.toTensor();
    all.push_back({label, tensor.defined() ? tensor.cpu() : tensor, is_computed});
  } else if (holds_tensors(value)) {
    for (size_t i = 0; i < value.toListRef().size(); ++i) {
      add_values(concat(label, "[", i, "]"), value.toListRef()[i], is_computed, all);
    }
  }
}

IValue as_tensor(const IValue& result) {
  if (!result.isScalar()) return result;
  return at::scalar_tensor(result.toScalar(), result.toScalar().type());
}

CallValues values_of_call(const c10::FunctionSchema& schema, const Stack& stack,
                          const Stack& arguments) {
  const ArgumentRoles roles(schema);
  CallValues all;
  const size_t count = schema.returns().size();
  for (size_t i = 0; i < count; ++i) {
    const std::string& name = schema.returns()[i].name();
    add_values(!name.empty() ? name
               : count > 1   ? concat("result", i)
                             : "result",
               as_tensor(torch::jit::peek(stack, i, count)), /*is_computed=*/true, all);
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    add_values(schema.arguments()[i].name(), arguments[i], roles[i].is_written, all);
  }
  return all;
}

// `copy` sees each tensor once, since an `out` may also be an input. Python's numbers stay.
Stack copies_of(c10::ArrayRef<IValue> arguments, c10::function_ref<Tensor(const Tensor&)> copy) {
  const at::NoGradGuard no_gradients;
  Stack copies = arguments.vec();
  std::unordered_map<const c10::TensorImpl*, Tensor> known;
  for (IValue& each : copies) {
    convert_tensors(each, [&](Tensor&& tensor) {
      Tensor& made = known[tensor.unsafeGetTensorImpl()];
      if (made.defined()) return made;
      made = tensor.unsafeGetTensorImpl()->is_wrapped_number() ? tensor : copy(tensor);
      return made;
    });
  }
  return copies;
}

Stack copies_of(c10::ArrayRef<IValue> arguments) {
  return copies_of(arguments, [](const Tensor& tensor) { return tensor.clone(); });
}

// Changes each value by up to `size` of itself. Equal values stay equal, so ties stay ties.
Tensor slightly_moved(const Tensor& doubles, double size, int64_t multiplier) {
  const Tensor bits = (doubles.is_complex() ? doubles.abs() : doubles).view(at::kLong);
  const Tensor mixed = bits.bitwise_xor(bits.bitwise_right_shift(29)).mul(multiplier);
  return doubles.mul(mixed.to(at::kDouble).mul(size * 0x1p-63).add(1));
}

// Judges one call by runs without the vendor's kernels.
//
// A right kernel computes in float32, and where terms cancel, its roundings are large beside the
// result. So what fails against float64 gets further runs, which measure that.
class CallJudge {
 public:
  // Throws if the call cannot be run without kernels.
  CallJudge(const c10::FunctionSchema& schema, Stack arguments,
            c10::function_ref<void(Stack&)> reference)
      : schema_(schema),
        arguments_(std::move(arguments)),
        reference_(reference),
        as_called_(run(copies_of(arguments_))) {
    bool can_be_raised = false;
    for (const NamedValues& each : as_called_) {
      if (!each.values.defined()) continue;
      const at::ScalarType dtype = each.values.scalar_type();
      can_be_raised |= raised_to(at::kDouble, dtype) != dtype;
      terms_ = std::max(terms_, each.values.numel());
    }
    if (!can_be_raised || is_one_of(schema_, kRunAsCalled)) return;
    wide_ = run_in(at::kDouble);
    is_in_doubles_ = !wide_.empty();
    if (!is_in_doubles_) wide_ = run_in(at::kFloat);
  }

  [[nodiscard]] size_t value_count() const { return as_called_.size(); }

  // Empty if there is nothing to compare.
  std::string verdict_on(size_t place, const Tensor& got) {
    const Tensor& usual = as_called_[place].values;
    if (!got.defined() || !usual.defined()) return "";
    if (got.sizes() != usual.sizes() || got.dtype() != usual.dtype()) {
      return concat("not_close, ", got.scalar_type(), got.sizes(), " where the CPU has ",
                    usual.scalar_type(), usual.sizes());
    }
    const bool is_computed = as_called_[place].is_computed;
    const Tensor wanted = is_computed ? value_in(wide_, place, usual) : usual;
    const Tensor passed = agreeing_elements(got, wanted);
    if (holds_everywhere(passed) || are_tied_places(got, wanted) ||
        (is_computed && is_in_doubles_ && is_rounding(place, got, wanted, passed))) {
      return "allclose";
    }
    const Tensor one = in_doubles(got);
    const Tensor other = in_doubles(wanted.to(got.scalar_type()));
    const Tensor errors = one.sub(other).abs().masked_fill(one.isclose(other, 0, 0, true), 0);
    return concat("not_close, max error ", errors.max().item<double>(), ", mean error ",
                  errors.mean().item<double>());
  }

 private:
  [[nodiscard]] CallValues run(const Stack& arguments) const {
    Stack stack = arguments;
    reference_(stack);
    return values_of_call(schema_, stack, arguments);
  }

  [[nodiscard]] IValue argument_named(std::string_view name) const {
    const std::optional<int> place = schema_.argumentIndexWithName(name);
    return place ? arguments_[*place] : IValue();
  }

  // Empty if the op cannot run in that precision. `move` is for `slightly_moved`.
  [[nodiscard]] CallValues run_in(at::ScalarType real, double move = 0,
                                  int64_t multiplier = 0) const {
    try {
      const IValue cast = argument_named("dtype");  // The op casts its input to this first.
      Stack raised = copies_of(arguments_, [&](const Tensor& tensor) {
        const at::ScalarType dtype = raised_to(real, tensor.scalar_type());
        if (dtype == tensor.scalar_type()) return tensor.clone();
        Tensor values = tensor.cpu();
        if (cast.isInt() && has_16_bits(cast.toScalarType()) && !values.is_complex()) {
          values = values.to(cast.toScalarType());
        }
        values = values.to(dtype);
        return (move == 0 ? values : slightly_moved(values, move, multiplier)).to(tensor.device());
      });
      for (size_t i = 0; i < raised.size(); ++i) {
        const c10::Argument& argument = schema_.arguments()[i];
        if (argument.name() == "half_to_float") {
          raised[i] = false;
        } else if (names_dtype(argument, raised[i])) {
          raised[i] = raised_to(real, raised[i].toScalarType());
        }
      }
      return run(raised);
    } catch (const c10::Error&) {
      return {};
    }
  }

  static Tensor value_in(const CallValues& all, size_t place, const Tensor& otherwise) {
    if (place >= all.size() || !all[place].values.defined()) return otherwise;
    return all[place].values.sizes() == otherwise.sizes() ? all[place].values : otherwise;
  }

  // Whether `got` has indices, all different, of the same values as `wanted` has.
  [[nodiscard]] bool are_tied_places(const Tensor& got, const Tensor& wanted) const {
    const IValue stable = argument_named("stable");
    const IValue along = argument_named("dim");
    if (!is_one_of(schema_, kBreakTiesFreely) || got.scalar_type() != at::kLong || !along.isInt() ||
        (stable.isBool() && stable.toBool())) {
      return false;
    }
    const Tensor source = arguments_.front().toTensor().cpu();
    const int64_t dim = along.toInt();
    // Where the values are int64 too, they must not be taken for indices.
    if (source.dim() == 0 || source.scalar_type() == at::kLong) return false;
    const auto with_dim = [&](const Tensor& places) {
      return places.dim() < source.dim() ? places.unsqueeze(dim) : places;
    };
    const Tensor places = with_dim(got);
    return holds_everywhere(places.ge(0).logical_and(places.lt(source.size(dim)))) &&
           holds_everywhere(std::get<0>(places.sort(dim)).diff(1, dim)) &&
           source.gather(dim, places).allclose(source.gather(dim, with_dim(wanted)), 0, 0, true);
  }

  bool is_rounding(size_t place, const Tensor& got, const Tensor& wanted, Tensor passed) {
    if (is_one_of(schema_, kHaveRoundedSteps)) {
      passed = passed.logical_or(agreeing_elements(got, as_called_[place].values));
    }
    // float32 also has its own default epsilons, and its own side where a function jumps.
    if (terms_ / kLongSum <= got.numel()) {
      if (in_floats_.empty()) in_floats_ = run_in(at::kFloat);
      passed = passed.logical_or(agreeing_elements(got, value_in(in_floats_, place, wanted)));
    }
    if (holds_everywhere(passed)) return true;
    const at::ScalarType dtype = got.scalar_type();
    if (raised_to(at::kDouble, dtype) == dtype) return false;

    // A rounding inside a kernel does what a small change of its inputs would. Fused attention
    // rounds its weights to 16 bits.
    const bool rounds_weights =
        has_16_bits(dtype) && schema_.name().find("attention") != std::string::npos;
    const double move = rounds_weights ? relative_tolerance(dtype) / 4 : kFloat32Noise;
    for (const int64_t multiplier : kMultipliers) {
      const auto effect_of = [&](double size) {
        const Tensor moved = value_in(run_in(at::kDouble, size, multiplier), place, wanted);
        return moved.sub(wanted).abs().sub(wanted.abs(), 2 * move).nan_to_num(0, 0, 0).clamp_min(0);
      };
      // A jump, as of `floor`, lies on one side only. One element's effect may be small by chance.
      const Tensor effect = effect_of(move).minimum(effect_of(-move));
      const Tensor noise = effect.mul(64).minimum(effect.max().mul(4));
      passed = passed.logical_or(agreeing_elements(got, wanted, noise));
      if (holds_everywhere(passed)) return true;
    }
    return false;
  }

  const c10::FunctionSchema& schema_;
  Stack arguments_;  // As they were before the call.
  c10::function_ref<void(Stack&)> reference_;
  CallValues as_called_;  // It tells the results' shapes and dtypes.
  CallValues wide_;
  CallValues in_floats_;
  bool is_in_doubles_ = false;
  int64_t terms_ = 0;  // The size of the call's largest tensor.
};

}  // namespace

bool try_run_compared(const c10::OperatorHandle& op, Stack& stack,
                      c10::function_ref<bool()> attempt,
                      c10::function_ref<void(Stack&)> reference) {
  // The two would draw different numbers.
  if (op.hasTag(at::Tag::nondeterministic_seeded) || KernelsOff::is_active()) {
    return attempt();
  }
  const Stack arguments = torch::jit::last(stack, op.schema().arguments().size()).vec();
  Stack copies = copies_of(arguments);
  if (!attempt()) return false;

  const at::NoGradGuard no_gradients;
  const KernelsOff kernels_off;
  const std::string start = concat("autocompare:\t", bare_name_of(op), " ");
  std::string lines;
  try {
    const CallValues got = values_of_call(op.schema(), stack, arguments);
    CallJudge judge(op.schema(), std::move(copies), reference);
    TORCH_CHECK(judge.value_count() == got.size(), "it returns another number of tensors.");
    for (size_t i = 0; i < got.size(); ++i) {
      const std::string verdict = judge.verdict_on(i, got[i].values);
      if (!verdict.empty()) lines += concat(start, got[i].label, ": ", verdict, "\n");
    }
  } catch (const c10::Error& error) {
    lines += concat(start, "has no reference on the CPU: ", error.what_without_backtrace(), "\n");
  }
  (void)std::fputs(lines.c_str(), stdout);
  (void)std::fflush(stdout);
  return true;
}

}  // namespace dipu::backend
