#include "dipu/backend/dispatch/typed_entry.h"

#include <string>
#include <tuple>
#include <unordered_map>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/base/recorder.h"
#include "dipu/backend/dispatch/signatures.h"
#include "dipu/backend/fallback/cpu_fallback.h"
#include "dipu/backend/fallback/tensor_mirrors.h"
#include "dipu/backend/kernels/flat.h"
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

// Only the boxed fallback widens, and only it can be captured.
c10::IValue run_boxed(const c10::OperatorHandle& op, const CpuFallback& fallback, bool has_adapter,
                      torch::jit::Stack stack) {
  constexpr c10::DispatchKeySet kCpu(c10::DispatchKey::CPU);
  if (has_adapter || op.hasKernelForDispatchKey(c10::DispatchKey::CPU)) {
    fallback(op, kCpu, &stack);
  } else {
    op.redispatchBoxed(kCpu, &stack);  // A composite, whose parts may have adapters.
  }
  return std::move(stack.back());
}

template <typename Signature>
class UnboxedFallback;

template <typename Result, typename... Types>
class UnboxedFallback<Result(Types...)> {
 public:
  static constexpr bool kCanBeFlat =
      std::is_same_v<std::decay_t<Result>, Tensor> &&
      ((std::is_same_v<std::decay_t<Types>, Tensor> || std::is_same_v<Types, Number>) && ...);

  UnboxedFallback(const c10::OperatorHandle& op, const Detours& detours)
      : op_(op.typed<Result(Types...)>()),
        boxed_(c10::make_intrusive<CpuFallback>(op.schema(), detours.adapter)),
        detours_(detours) {}

  Result operator()(Types... arguments) const {
    std::decay_t<Result> result;
    if (!try_flat(result, arguments...)) fall_back(result, arguments...);
    if constexpr (std::is_same_v<Result, Written>) {
      return std::get<Written>(std::tuple<Types&...>(arguments...));
    } else {
      return result;
    }
  }

 private:
  bool try_flat(std::decay_t<Result>& result, [[maybe_unused]] Types... arguments) const {
    if constexpr (kCanBeFlat) {
      return detours_.flat != nullptr &&
             detours_.flat->try_run(std::array{FlatRoute::Argument(arguments)...}, result);
    }
    return false;
  }

  void fall_back(std::decay_t<Result>& result, Types... arguments) const {
    if (detours_.next) {
      torch::jit::Stack stack = c10::impl::boxArgs(arguments...);
      detours_.next->callBoxed(op_, dense_keys(), &stack);
      result = std::move(stack.back()).template to<std::decay_t<Result>>();
      return;
    }
    CommonDevice device(boxed_->roles());
    size_t place = 0;
    (check_device<Types>(device, place++, arguments), ...);
    Stream& stream = device.stream_for(op_);

    const auto describe = [&] {
      return describe_launch(LaunchKind::kFallback, op_, stream, c10::impl::boxArgs(arguments...));
    };
    try {
      if (!is_capturing(stream) && !(may_widen<Types>(boxed_->precision(), arguments) || ...))
          [[likely]] {
        return launch(describe, [&] { result = run(stream, arguments...); });
      }
    } catch (const c10::NotImplementedError&) {  // NOLINT(bugprone-empty-catch): retried below.
    }
    const c10::IValue boxed =
        run_boxed(op_, *boxed_, detours_.adapter.isValid(), c10::impl::boxArgs(arguments...));
    result = boxed.to<std::decay_t<Result>>();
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
        result = detours_.adapter.isValid()
                     ? detours_.adapter.call<Result, Types...>(op_, kCpu, on_cpu...)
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
  c10::intrusive_ptr<CpuFallback> boxed_;
  Detours detours_;
};

struct Factory {
  torch::CppFunction (*make)(const c10::OperatorHandle&, const Detours&);
  bool can_be_flat;
};

template <typename... Signatures>
std::unordered_map<std::string, Factory> factories_for() {
  return {{spelling_of(static_cast<Signatures*>(nullptr)),
           {[](const c10::OperatorHandle& op, const Detours& detours) {
              return torch::CppFunction(UnboxedFallback<Signatures>(op, detours));
            },
            UnboxedFallback<Signatures>::kCanBeFlat}}...};
}

}  // namespace

std::optional<torch::CppFunction> unboxed_fallback(const c10::OperatorHandle& op,
                                                   const Detours& detours) {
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
  const auto found = factories.find(spelling_of(op.schema()));
  if (found == factories.end() || (detours.flat != nullptr && !found->second.can_be_flat))
    return std::nullopt;
  try {
    return found->second.make(op, detours);
  } catch (const c10::Error&) {
    return std::nullopt;  // A few schemas stand for other C++ types, such as a plain TensorList.
  }
}

}  // namespace dipu::backend
