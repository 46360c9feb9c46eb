#include "dipu/backend/dispatch/typed_entry.h"

#include <string>
#include <tuple>
#include <unordered_map>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/base/recorder.h"
#include "dipu/backend/dispatch/signatures.h"
#include "dipu/backend/fallback/tensor_mirrors.h"
#include "dipu/backend/launch/common_device.h"
#include "dipu/backend/launch/launch.h"

namespace dipu::backend {
namespace {

using at::Tensor;
using Read = const Tensor&;
using Written = Tensor&;
using ReadList = const at::ITensorListRef&;
using Number = const at::Scalar&;
using MaybeNumber = const std::optional<at::Scalar>&;
using Text = std::string_view;

template <typename Type>
void check_device(CommonDevice& device, size_t place, const std::remove_reference_t<Type>& value) {
  if constexpr (std::is_same_v<Type, ReadList>) {
    for (const Tensor& tensor : value) check_device<Read>(device, place, tensor);
  } else if constexpr (std::is_same_v<std::decay_t<Type>, Tensor>) {
    if (value.defined()) device.see(place, value);
  }
}

// The argument as the CPU kernel gets it.
template <typename Type>
auto lend(TensorMirrors& mirrors, const std::remove_reference_t<Type>& value) {
  if constexpr (std::is_same_v<Type, ReadList>) {
    c10::SmallVector<Tensor, 8> list;
    for (const Tensor& tensor : value) list.push_back(lend<Read>(mirrors, tensor));
    return list;
  } else if constexpr (std::is_same_v<std::decay_t<Type>, Tensor>) {
    return value.defined() ? mirrors.lend(value, std::is_same_v<Type, Written>) : Tensor();
  } else {
    return value;
  }
}

template <typename Type>
bool may_widen(const PrecisionRule& rule, const std::remove_reference_t<Type>& value) {
  if constexpr (std::is_same_v<Type, ReadList>) {
    return !value.empty() && may_widen<Read>(rule, value.front());
  } else if constexpr (std::is_same_v<std::decay_t<Type>, Tensor>) {
    return value.defined() && rule.may_widen(value);
  } else {
    return false;
  }
}

template <typename Signature>
class TypedEntry;

template <typename Result, typename... Types>
class TypedEntry<Result(Types...)> {
 public:
  static constexpr bool kCanBeFlat =
      std::is_same_v<std::decay_t<Result>, Tensor> &&
      ((std::is_same_v<std::decay_t<Types>, Tensor> || std::is_same_v<Types, Number>) && ...);

  TypedEntry(const Route& route, UnboxedPlanners planners)
      : op_(route.op.typed<Result(Types...)>()),
        route_(&route),
        flat_(planners.flat),
        structured_(planners.structured),
        after_flat_(flat_ != nullptr ? 1 : 0),
        fallback_(route.steps[after_flat_]->as_typed_fallback()) {}

  Result operator()(Types... arguments) const {
    std::decay_t<Result> result;
    const bool is_usual = !is_any_capturing();
    size_t first = is_usual ? after_flat_ : 0;
    if (!is_usual ||
        !(try_flat(result, arguments...) || try_structured(result, first, arguments...) ||
          try_fallback(result, arguments...))) {
      torch::jit::Stack stack = c10::impl::boxArgs(arguments...);
      route_->run(dense_keys(), stack, first);
      result = std::move(stack.back()).template to<std::decay_t<Result>>();
    }
    if constexpr (std::is_same_v<Result, Written>) {
      return std::get<Written>(std::tuple<Types&...>(arguments...));
    } else {
      return result;
    }
  }

 private:
  bool try_flat(std::decay_t<Result>& result, [[maybe_unused]] Types... arguments) const {
    if constexpr (kCanBeFlat) {
      return flat_ != nullptr &&
             flat_->try_run(std::array{FlatPlanner::Argument(arguments)...}, result);
    }
    return false;
  }

  // If the kernel declines, `first` moves past its step.
  bool try_structured(std::decay_t<Result>& result, size_t& first,
                      [[maybe_unused]] Types... arguments) const {
    if constexpr (kCanBeFlat) {
      if (structured_ == nullptr) return false;
      const auto attempt =
          structured_->try_unboxed(std::array{FlatPlanner::Argument(arguments)...}, result);
      if (attempt == RememberingPlanner::Attempt::kDeclined) ++first;
      return attempt == RememberingPlanner::Attempt::kRan;
    }
    return false;
  }

  // Only the boxed fallback widens.
  bool try_fallback(std::decay_t<Result>& result, Types... arguments) const {
    if (fallback_ == nullptr || (may_widen<Types>(fallback_->precision(), arguments) || ...))
      return false;
    CommonDevice device(fallback_->roles());
    size_t place = 0;
    (check_device<Types>(device, place++, arguments), ...);
    Stream& stream = device.stream_for(op_);
    const auto describe = [&] {
      return describe_launch(LaunchKind::kFallback, op_, stream, c10::impl::boxArgs(arguments...));
    };
    try {
      launch(describe, [&] { result = run(stream, arguments...); });
      return true;
    } catch (const c10::NotImplementedError&) {
      return false;  // The CPU lacks this dtype, and may have a wider one.
    }
  }

  std::decay_t<Result> run(Stream& stream, Types... arguments) const {
    TensorMirrors mirrors(stream);
    if (mirrors.is_staged()) mirrors.plan(op_.schema(), c10::impl::boxArgs(arguments...));
    std::tuple<decltype(lend<Types>(mirrors, arguments))...> lent{
        lend<Types>(mirrors, arguments)...};
    std::decay_t<Result> result;
    const auto call = [&](auto&... on_cpu) {
      constexpr c10::DispatchKeySet kCpu(c10::DispatchKey::CPU);
      if constexpr (std::is_same_v<Result, Written>) {
        op_.redispatch(kCpu, on_cpu...);
      } else {
        result = fallback_->adapter().isValid()
                     ? fallback_->adapter().template call<Result, Types...>(op_, kCpu, on_cpu...)
                     : op_.redispatch(kCpu, on_cpu...);
      }
    };
    mirrors.run([&] { std::apply(call, lent); });
    if constexpr (std::is_same_v<Result, Tensor>) {
      if (result.defined()) return mirrors.to_device(std::move(result));
    }
    return result;
  }

  c10::TypedOperatorHandle<Result(Types...)> op_;
  const Route* route_;
  const FlatPlanner* flat_;
  const RememberingPlanner* structured_;
  size_t after_flat_;            // The place of the first step that is not the flat kernel's.
  const CpuFallback* fallback_;  // That step's, if it is a fallback that takes typed calls.
};

struct Factory {
  torch::CppFunction (*make)(const Route&, UnboxedPlanners);
  bool can_be_flat;
};

template <typename... Signatures>
std::unordered_map<std::string, Factory> factories_for() {
  return {{spelling_of(static_cast<Signatures*>(nullptr)),
           {[](const Route& route, UnboxedPlanners planners) {
              return torch::CppFunction(TypedEntry<Signatures>(route, planners));
            },
            TypedEntry<Signatures>::kCanBeFlat}}...};
}

}  // namespace

std::optional<torch::CppFunction> make_typed_entry(const Route& route, UnboxedPlanners planners) {
  // clang-format off
  static const auto factories = factories_for<
      at::Scalar(Read),
      Tensor(Read),
      Tensor(Read, Read),
      Tensor(Read, Number),
      Tensor(Read, Text),
      Tensor(Read, Read, Read),
      Tensor(Read, Read, Number),
      Tensor(Read, Read, Read, Number),
      Tensor(Read, Read, Read, Number, Number),
      Tensor(Read, MaybeNumber, MaybeNumber),
      Tensor(Read, int64_t, Read),
      Tensor(ReadList, int64_t),
      Written(Written),
      Written(Written, Read),
      Written(Written, Number),
      Written(Written, Read, Number),
      Written(Written, Read, Read, Number),
      Written(Read, Written),
      Written(Read, Read, Written)>();
  // clang-format on
  const auto found = factories.find(spelling_of(route.op.schema()));
  const bool has_kernel = planners.flat != nullptr || planners.structured != nullptr;
  if (found == factories.end() || (has_kernel && !found->second.can_be_flat)) return std::nullopt;
  try {
    return found->second.make(route, planners);
  } catch (const c10::Error&) {
    return std::nullopt;  // A few schemas stand for other C++ types, such as a plain TensorList.
  }
}

}  // namespace dipu::backend
