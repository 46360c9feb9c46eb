#include "dipu/backend/composed/composer.h"

#include <ATen/core/grad_mode.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <cmath>
#include <mutex>
#include <unordered_map>

#include "dipu/backend/composed/plan_writer.h"
#include "dipu/backend/kernels/vendor_kernel.h"
#include "dipu/backend/launch/composition.h"
#include "dipu/backend/launch/launch.h"
#include "dipu/basic_kernels.h"
#include "dipu/core/support/text.h"

namespace dipu::backend {
namespace {

// Of each of the cache's two generations.
constexpr size_t kMostPlans = 4096;
constexpr size_t kMostPlannedCalls = size_t{1} << 16;
// Recipes do not call each other in circles, but one that mends a call asks for its own op again.
constexpr size_t kMostRepeats = 2;

constexpr const char* kCalculation = "dipu::calculate";

// ATen would round the result of two Python numbers to the default dtype.
at::Tensor calculate(const at::Tensor& left, std::string_view sign, const at::Tensor& right) {
  const auto value_of = [](const at::Tensor& number) {
    return number.scalar_type() == at::kDouble ? *number.const_data_ptr<double>()
                                               : number.item<double>();
  };
  const double x = value_of(left);
  const double y = value_of(right);
  return number_tensor(sign == "+"   ? x + y
                       : sign == "-" ? x - y
                       : sign == "*" ? x * y
                       : sign == "/" ? x / y
                                     : std::pow(x, y));
}

// What is known of a signature.
struct Verdict {
  enum class Kind : uint8_t { kPlanned, kFallsBack, kDependsOnValues };

  Kind kind;
  std::shared_ptr<const Plan> plan;
};

// Forgets the verdicts that have not been used since it was last full.
class Verdicts {
 public:
  std::optional<Verdict> find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = young_.find(key); found != young_.end()) return found->second;
    auto node = old_.extract(key);
    return node.empty() ? std::nullopt : std::optional(keep(key, std::move(node.mapped())));
  }

  void add(const c10::OperatorHandle& op, const std::string& key, const Verdict& verdict) {
    const std::scoped_lock lock(mutex_);
    keep(key, verdict);
    if (verdict.plan) newest_[op] = verdict.plan;
  }

  std::shared_ptr<const Plan> newest(const c10::OperatorHandle& op) {
    const std::scoped_lock lock(mutex_);
    return newest_[op];
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    young_.clear();
    old_.clear();
    newest_.clear();
  }

 private:
  const Verdict& keep(const std::string& key, Verdict verdict) {
    if (young_.size() >= kMostPlans || young_calls_ >= kMostPlannedCalls) {
      old_ = std::exchange(young_, {});
      young_calls_ = 0;
    }
    if (verdict.plan) young_calls_ += verdict.plan->calls.size();
    return young_.insert_or_assign(key, std::move(verdict)).first->second;
  }

  std::mutex mutex_;
  size_t young_calls_ = 0;
  std::unordered_map<std::string, Verdict> young_;
  std::unordered_map<std::string, Verdict> old_;
  std::unordered_map<c10::OperatorHandle, std::shared_ptr<const Plan>> newest_;
};

Verdicts& verdicts() {
  static auto* const instance = new Verdicts;
  return *instance;
}

// The time in which one composed op runs its parts.
class Composing {
 public:
  Composing(const c10::OperatorHandle& op, const Stream& stream)
      : device_(label_of(stream.device())) {
    if (outer_.op == nullptr) this_composition = {.op = &op};
    this_composition.may_give_up = false;
  }
  ~Composing() {
    this_composition.op = outer_.op;
    this_composition.may_give_up = outer_.may_give_up;
  }
  Composing(const Composing&) = delete;
  Composing& operator=(const Composing&) = delete;

  [[nodiscard]] bool is_outermost() const { return outer_.op == nullptr; }

 private:
  Composition outer_ = this_composition;
  PlainDispatch plain_;
  c10::DeviceGuard device_;
};

// The ops whose recipes this thread is inside.
class InProgress {
 public:
  explicit InProgress(const c10::OperatorHandle& op) { ops().push_back(op); }
  ~InProgress() { ops().pop_back(); }
  InProgress(const InProgress&) = delete;
  InProgress& operator=(const InProgress&) = delete;

  [[nodiscard]] static bool is_looping() {
    return std::cmp_greater(std::ranges::count(ops(), ops().back()), kMostRepeats);
  }

 private:
  static std::vector<c10::OperatorHandle>& ops() {
    thread_local std::vector<c10::OperatorHandle> stack;
    return stack;
  }
};

std::optional<Stack> run_recipes(const c10::OperatorHandle& op, bool has_kernel,
                                 c10::ArrayRef<c10::IValue> arguments, const Signature& signature,
                                 std::shared_ptr<const Plan>& made) {
  const InProgress in_progress(op);
  if (InProgress::is_looping()) return std::nullopt;
  const at::NoGradGuard no_gradients;
  const auto recipes = recipe_book->recipes_for(op, has_kernel, arguments, signature);
  if (!recipes) return std::nullopt;
  bool may_differ = false;
  for (const Recipe& recipe : *recipes) {
    PlanWriter writer(signature.inputs);
    this_composition.may_give_up = true;
    std::optional<Stack> results = recipe.run(may_differ);
    if (!results) continue;
    if (std::optional<Plan> plan = writer.finish(*results)) {
      const bool is_by_value = recipe.needs_free_values && !signature.free_values.empty();
      if (is_by_value) verdicts().add(op, signature.key, {Verdict::Kind::kDependsOnValues});
      plan->needs_free_values = is_by_value;
      made = std::make_shared<Plan>(std::move(*plan));
      verdicts().add(op, signature.key + (is_by_value ? signature.free_values : ""),
                     {Verdict::Kind::kPlanned, made});
    }
    return results;
  }
  if (!may_differ) verdicts().add(op, signature.key, {Verdict::Kind::kFallsBack});
  return std::nullopt;
}

}  // namespace

void define_basic_ops() {
  static auto* const library =
      new torch::Library(torch::Library::FRAGMENT, "dipu", std::nullopt, __FILE__, __LINE__);
  for (const char* schema :
       {DIPU_COPY_SCHEMA, DIPU_FILL_SCHEMA, DIPU_IOTA_SCHEMA, DIPU_UNARY_SCHEMA, DIPU_BINARY_SCHEMA,
        DIPU_COMPARE_SCHEMA, DIPU_WHERE_SCHEMA, DIPU_RANDOM_BITS_SCHEMA, DIPU_REDUCE_SCHEMA,
        DIPU_ARG_REDUCE_SCHEMA, DIPU_SCAN_SCHEMA, DIPU_ARG_SORT_SCHEMA, DIPU_GATHER_SCHEMA,
        DIPU_SCATTER_SCHEMA, DIPU_MATMUL_SCHEMA}) {
    library->def(schema);
  }
  library->def(concat(kCalculation, "(Tensor x, str sign, Tensor y) -> Tensor").c_str());
  library->impl(kCalculation, torch::dispatch(c10::DispatchKey::CPU, TORCH_FN(calculate)));
  PlanWriter::install();
}

bool vendor_can_compose() {
  static const bool can = has_kernel_for("aten::copy_") || has_kernel_for("dipu::copy");
  return can;
}

bool try_compose(const c10::OperatorHandle& op, bool has_kernel, Stream& stream, Stack& stack) {
  const size_t count = op.schema().arguments().size();
  const Composing composing(op, stream);
  Signature signature(op, stream.device(), torch::jit::last(stack, count));
  std::optional<Verdict> verdict = verdicts().find(signature.key);
  if (verdict && verdict->kind == Verdict::Kind::kDependsOnValues) {
    verdict = verdicts().find(signature.key + signature.free_values);
  }
  if (verdict && verdict->kind == Verdict::Kind::kFallsBack) return false;
  std::shared_ptr<const Plan> plan = verdict ? std::move(verdict->plan) : nullptr;
  std::optional<PlanInputs> offered;
  if (PlanWriter::is_active()) {
    offered = signature.inputs;
    // The writer knows a number by the tensor that its recipe passed.
    for (const auto& [place, input] : signature.free_numbers) {
      const IValue& argument = torch::jit::peek(stack, place, count);
      if (argument.isTensor()) offered->tensors[input] = argument.toTensor();
    }
  }
  std::optional<Stack> results =
      plan ? plan->replay(std::move(signature.inputs), stream)
           : run_recipes(op, has_kernel, torch::jit::last(stack, count), signature, plan);
  if (!results) return false;
  if (offered && plan) PlanWriter::offer(op, std::move(plan), std::move(*offered));
  torch::jit::drop(stack, count);
  std::ranges::move(*results, std::back_inserter(stack));
  if (composing.is_outermost()) report_composed(op, this_composition.launches);
  return true;
}

std::vector<c10::OperatorHandle> planned_parts_of(const c10::OperatorHandle& op) {
  std::vector<c10::OperatorHandle> parts;
  if (const auto plan = verdicts().newest(op)) {
    for (const c10::OperatorHandle& part : plan->parts) {
      if (part.schema().name() != kCalculation) parts.push_back(part);
    }
  }
  return parts;
}

void forget_plans() { verdicts().clear(); }

}  // namespace dipu::backend
