// The planner of reductions. A vendor lists one overload of each, and is given sorted dimensions
// and allocated results. Whatever is empty, wrong or unusual is left to the next step.
#include <bitset>

#include "dipu/backend/base/registrar.h"
#include "dipu/backend/kernels/call.h"
#include "dipu/backend/kernels/forms.h"
#include "dipu/backend/kernels/operands.h"

namespace dipu::backend {
namespace {

using at::ScalarType;

constexpr int64_t kMaxRank = 64;

enum class Family : uint8_t {
  kTotal,     // Integers give int64.
  kFloating,  // Real floating inputs only, like the next three.
  kNorm,
  kSpread,
  kSoftmax,
  kExtreme,  // Any real input, like the next.
  kPlace,
  kTruth,  // Any input, like the next.
  kCount,
};

struct Reduction {
  std::string_view listed;
  Family family;
  std::array<std::string_view, 4> also_serves{};
};

constexpr auto kReductions = std::to_array<Reduction>({
    {"sum.dim_IntList", Family::kTotal, {"sum"}},
    {"prod.dim_int", Family::kTotal, {"prod"}},
    {"mean.dim", Family::kFloating, {"mean"}},
    {"logsumexp", Family::kFloating},
    {"linalg_vector_norm",
     Family::kNorm,
     {"norm.ScalarOpt_dim", "norm.ScalarOpt_dim_dtype", "norm.Scalar", "norm.ScalarOpt_dtype"}},
    {"var.correction", Family::kSpread},
    {"std.correction", Family::kSpread},
    {"var_mean.correction", Family::kSpread},
    {"std_mean.correction", Family::kSpread},
    {"_softmax", Family::kSoftmax},
    {"_log_softmax", Family::kSoftmax},
    {"amax", Family::kExtreme, {"max"}},
    {"amin", Family::kExtreme, {"min"}},
    {"argmax", Family::kPlace},
    {"argmin", Family::kPlace},
    {"any.dims", Family::kTruth, {"any", "any.dim"}},
    {"all.dims", Family::kTruth, {"all", "all.dim"}},
    {"count_nonzero.dim_IntList", Family::kCount, {"count_nonzero"}},
});

// Where a schema has each of the arguments that reductions share.
struct Places {
  explicit Places(const c10::FunctionSchema& schema) {
    for (int i = 0; i < std::ssize(schema.arguments()); ++i) {
      const std::string& name = schema.arguments()[i].name();
      if (name == "dim") dims = i;
      if (name == "keepdim") keepdim = i;
      if (name == "dtype") dtype = i;
      if (name == "half_to_float") widens = i;
      if (name == "ord" || name == "p" || name == "correction") number = i;
    }
  }

  int dims = -1;
  int keepdim = -1;
  int dtype = -1;
  int widens = -1;
  int number = -1;
};

struct Plan {
  at::DimVector dims;
  at::DimVector sizes;
  ScalarType dtype = ScalarType::Undefined;
  bool keepdim = false;
  double number = 0;
};

class ReductionPlanner final : public Planner {
 public:
  ReductionPlanner(const VendorKernel& kernel, const c10::OperatorHandle& op, Form form,
                   Family family)
      : Planner(kernel, op, form),
        family_(family),
        given_(op.schema()),
        listed_(kernel.op().schema()),
        listed_arguments_(kernel.op().schema().arguments().size()),
        result_count_(op.schema().returns().size()) {}

  [[nodiscard]] const char* takes() const override {
    return "reductions of tensors that are not empty";
  }

  bool try_run(torch::jit::Stack& stack) const override {
    const c10::ArrayRef<IValue> arguments = arguments_on(stack);
    Stream* stream = stream_for(kernel, op, roles, arguments);
    const at::Tensor& input = arguments[0].toTensor();
    Plan plan;
    if (stream == nullptr || input.is_cpu() || input.numel() == 0 || input.dim() > kMaxRank ||
        !plan_dtype(arguments, plan) || !plan_shape(arguments, plan) ||
        !plan_number(arguments, plan)) {
      return false;
    }
    Results results(result_count_);
    for (at::Tensor& result : results) result = new_tensor(*stream, plan.dtype, plan.sizes);
    const OutArguments outs(arguments, form == Form::kOut ? result_count_ : 0);
    if (form == Form::kOut && !outs.adopt(results, /*may_be_inputs=*/false)) return false;
    const auto run = [&] { return call(*stream, input, plan, results); };
    if (!launch_kernel(op, *stream, [&] { return arguments; }, run)) return false;
    if (form == Form::kOut) outs.deliver(results);
    return finish(stack, results);
  }

 private:
  static const IValue& at(c10::ArrayRef<IValue> arguments, int place) {
    static const IValue kNone;
    return place >= 0 ? arguments[place] : kNone;
  }

  bool plan_dtype(c10::ArrayRef<IValue> arguments, Plan& plan) const {
    const ScalarType input = arguments[0].toTensor().scalar_type();
    const bool is_integral = c10::isIntegralType(input, /*includeBool=*/true);
    const bool is_real = is_real_floating(input) || is_integral;
    plan.dtype = input;
    if (family_ == Family::kTruth || family_ == Family::kCount) {
      plan.dtype = family_ == Family::kCount ? at::kLong : input == at::kByte ? input : at::kBool;
      return is_real || c10::isComplexType(input);
    }
    if (family_ == Family::kExtreme) return is_real;
    if (family_ == Family::kPlace || (family_ == Family::kTotal && is_integral)) {
      plan.dtype = at::kLong;
      if (!is_real || (family_ == Family::kPlace && input == at::kBool)) return false;
    } else if (!is_real_floating(input)) {
      return false;
    }
    if (given_.widens >= 0 && arguments[given_.widens].toBool()) {
      plan.dtype = at::kFloat;
      return input == at::kHalf;
    }
    const IValue& asked = at(arguments, given_.dtype);
    if (asked.isNone() || asked.toScalarType() == plan.dtype) return true;
    // Only a cast that loses nothing can be left to the kernel's own reading.
    plan.dtype = asked.toScalarType();
    return plan.dtype == at::kFloat && (input == at::kHalf || input == at::kBFloat16);
  }

  bool plan_shape(c10::ArrayRef<IValue> arguments, Plan& plan) const {
    const c10::IntArrayRef sizes = arguments[0].toTensor().sizes();
    const int64_t rank = std::ssize(sizes);
    const IValue& dims = at(arguments, given_.dims);
    const c10::ArrayRef<IValue> named = dims.isList()  ? dims.toListRef()
                                        : dims.isInt() ? c10::ArrayRef<IValue>(dims)
                                                       : c10::ArrayRef<IValue>();
    // An empty list means every dimension to most ops, but not to these.
    if (dims.isList() && named.empty() &&
        (family_ == Family::kTruth || op.schema().name() == "aten::logsumexp")) {
      return false;
    }
    std::bitset<kMaxRank> is_reduced;
    const int64_t limit = std::max<int64_t>(rank, 1);
    for (const IValue& each : named) {
      const int64_t dim = each.toInt() < 0 ? each.toInt() + limit : each.toInt();
      if (dim < 0 || dim >= limit || is_reduced[dim]) return false;
      is_reduced[dim] = true;
    }
    plan.keepdim = given_.keepdim >= 0 && arguments[given_.keepdim].toBool();
    for (int64_t dim = 0; dim < rank; ++dim) {
      const bool reduces = named.empty() || is_reduced[dim];
      if (reduces) plan.dims.push_back(dim);
      if (!reduces || family_ == Family::kSoftmax) {
        plan.sizes.push_back(sizes[dim]);
      } else if (plan.keepdim) {
        plan.sizes.push_back(1);
      }
    }
    return true;
  }

  bool plan_number(c10::ArrayRef<IValue> arguments, Plan& plan) const {
    if (family_ != Family::kNorm && family_ != Family::kSpread) return true;
    const IValue& given = at(arguments, given_.number);
    if (!given.isNone() && !given.isInt() && !given.isDouble()) return false;
    const double usual = family_ == Family::kNorm ? 2 : 1;
    plan.number = given.isNone() ? usual : given.toScalar().toDouble();
    // PyTorch warns of a variance with no degree of freedom.
    const int64_t length = arguments[0].toTensor().numel() / c10::multiply_integers(plan.sizes);
    return family_ == Family::kNorm || static_cast<double>(length) > plan.number;
  }

  bool call(Stream& stream, const at::Tensor& input, const Plan& plan,
            const Results& results) const {
    KernelCall call(kernel.listed(), stream, listed_arguments_, results.size());
    for (size_t i = 0; i < results.size(); ++i) call.result(i) = call.describe(results[i], true);
    call.argument(0) = call.describe(input, false);
    const auto set = [&](int place, DipuValue value) {
      if (place >= 0) call.argument(place) = value;
    };
    set(listed_.dims,
        {.kind = DIPU_VALUE_INTEGERS, .count = plan.dims.size(), .integers = plan.dims.data()});
    set(listed_.keepdim, {.kind = DIPU_VALUE_BOOL, .integer = plan.keepdim ? 1 : 0});
    set(listed_.dtype, {.kind = DIPU_VALUE_INTEGER, .integer = static_cast<int64_t>(plan.dtype)});
    set(listed_.widens,
        {.kind = DIPU_VALUE_BOOL, .integer = plan.dtype != input.scalar_type() ? 1 : 0});
    set(listed_.number, {.kind = DIPU_VALUE_REAL, .real = plan.number});
    return call.run(kernel->run, op);
  }

  Family family_;
  Places given_;
  Places listed_;
  size_t listed_arguments_;
  size_t result_count_;
};

}  // namespace

Planners reduction_planners(const VendorKernel& kernel) {
  const std::string name = c10::toString(kernel.op().operator_name());
  const auto* reduction = std::ranges::find_if(kReductions, [&](const Reduction& each) {
    return name == "aten::" + std::string(each.listed);
  });
  if (reduction == kReductions.end()) return {};
  Planners planners = planners_for_forms<ReductionPlanner>(kernel, kernel.op(), reduction->family);
  for (const std::string_view served : reduction->also_serves) {
    const std::optional<c10::OperatorHandle> op = find_op("aten::" + std::string(served));
    if (!op) continue;
    std::ranges::move(planners_for_forms<ReductionPlanner>(kernel, *op, reduction->family),
                      std::back_inserter(planners));
  }
  return planners;
}

}  // namespace dipu::backend
