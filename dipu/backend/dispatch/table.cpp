#include "dipu/backend/dispatch/table.h"

#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <array>

#include "dipu/backend/adapters/adapter.h"
#include "dipu/backend/adapters/private_use.h"
#include "dipu/backend/base/identity.h"
#include "dipu/backend/base/registrar.h"
#include "dipu/backend/dispatch/kernel_step.h"
#include "dipu/backend/dispatch/typed_entry.h"
#include "dipu/backend/fallback/cpu_fallback.h"

namespace dipu::backend {
namespace {

using c10::DispatchKey;

// Ops of sparse, nested and quantized tensors whose kernels serve every device. Views, and ops that
// take a device, are recognised by their schemas.
constexpr auto kCompoundMetadataOps = std::to_array<std::string_view>({
    "aten::_coalesced_",
    "aten::_dimI",
    "aten::_dimV",
    "aten::_nested_tensor_size",
    "aten::_nested_tensor_storage_offsets",
    "aten::_nested_tensor_strides",
    "aten::_nnz",
    "aten::copy_",
    "aten::copy_sparse_to_sparse_",
    "aten::dense_dim",
    "aten::is_coalesced",
    "aten::is_same_size",
    "aten::native_dropout",
    "aten::q_per_channel_axis",
    "aten::q_per_channel_scales",
    "aten::q_per_channel_zero_points",
    "aten::q_scale",
    "aten::q_zero_point",
    "aten::qscheme",
    "aten::resize_as_sparse_",
    "aten::set_",
    "aten::sparse_dim",
    "aten::sparse_resize_",
    "aten::sparse_resize_and_clear_",
});

constexpr auto kDenseMetadataOps = std::to_array<std::string_view>({"aten::is_set_to"});

// Only the CPU has kernels for these. CUDA's results and errors are those of their composite form.
constexpr auto kCompositeForCuda = std::to_array<std::string_view>(
    {"aten::narrow_copy", "aten::pixel_shuffle", "aten::pixel_unshuffle"});

bool is_metadata_op(const c10::FunctionSchema& schema, DispatchKey functionality) {
  const auto is_in = [&](const auto& names) {
    return std::ranges::find(names, schema.name()) != names.end();
  };
  if (returns_a_view(schema)) return true;
  if (functionality == DispatchKey::Dense) return is_in(kDenseMetadataOps);
  if (schema.name() == "aten::clone" || schema.name() == "aten::resize_") {
    return functionality != DispatchKey::Quantized;  // Those kernels touch the data themselves.
  }
  return is_in(kCompoundMetadataOps) || schema.argumentIndexWithName("device").has_value();
}

bool is_composite(const c10::OperatorHandle& op) {
  return op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd) ||
         op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional) ||
         op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd);
}

// Gives the device's own tensors to the kernel that the CPU would use, which never reads their
// data.
void run_generic_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                        torch::jit::Stack* stack) {
  c10::OptionalDeviceGuard guard;
  for (const c10::IValue& argument : torch::jit::last(*stack, op.schema().arguments().size())) {
    const bool is_tensor = argument.isTensor() && argument.toTensor().defined();
    if (!is_tensor && !argument.isDevice()) continue;
    const c10::Device device = is_tensor ? argument.toTensor().device() : argument.toDevice();
    if (device.type() != device_type()) continue;
    guard.reset_device(device);
    break;
  }
  op.redispatchBoxed(with_backend(keys, at::kCPU), stack);
}

// Kernels of other libraries, such as c10d's, may well be meant for whatever the CUDA device is.
bool is_routed(const c10::OperatorHandle& op) {
  const std::string& name = op.operator_name().name;
  return name.starts_with("aten::") || name.starts_with("quantized::") ||
         name.starts_with("quantization::");
}

// Serves ops with no route: those of libraries loaded later, and those only NVIDIA's code has.
void run_unrouted(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
  const DispatchKey cpu_key = with_backend(keys, at::kCPU).highestPriorityTypeId();
  // A custom op for "cuda" is meant for the device. NVIDIA's own kernels have been replaced.
  if (mode() == Mode::kRedirected && !op.hasKernelForDispatchKey(cpu_key) && !is_routed(op) &&
      op.hasKernelForDispatchKey(DispatchKey::CUDA)) {
    return op.redispatchBoxed(with_backend(keys, at::kCUDA), stack);
  }
  TORCH_CHECK_NOT_IMPLEMENTED(op.hasKernelForDispatchKey(cpu_key), "Could not run '",
                              op.operator_name(), "' with ", keys.highestPriorityTypeId(),
                              " tensors: dipu's vendor ", vendor()->name,
                              " has no kernel for it, and PyTorch has none for ", cpu_key,
                              " to fall back to. Use an op that the CPU supports.");
  CpuFallback(op.schema())(op, keys, stack);
}

Routes particular_routes() {
  Routes routes;
  add_attention_routes(routes);
  add_contiguous_only_routes(routes);
  add_convolution_routes(routes);
  add_copy_routes(routes);
  add_cuda_dtype_routes(routes);
  add_cuda_result_routes(routes);
  add_dropout_routes(routes);
  add_fft_routes(routes);
  add_integer_division_routes(routes);
  add_loss_routes(routes);
  add_matmul_out_dtype_routes(routes);
  add_matmul_routes(routes);
  add_narrow_draw_routes(routes);
  add_narrow_lookup_routes(routes);
  add_normalization_routes(routes);
  add_nvidia_attention_routes(routes);
  add_recurrent_routes(routes);
  add_rms_norm_routes(routes);
  add_softmax_routes(routes);
  add_sparse_routes(routes);
  add_storage_routes(routes);
  add_stub_caller_routes(routes);
  add_sync_batch_norm_routes(routes);
  add_wide_composite_routes(routes);
  return routes;
}

torch::CppFunction fallback(const c10::OperatorHandle& op, c10::KernelFunction adapter = {}) {
  return torch::CppFunction::makeFromBoxedFunctor(
      std::make_unique<CpuFallback>(op.schema(), std::move(adapter)));
}

torch::CppFunction kernel_for(const c10::OperatorHandle& op, const Routes::Route& route) {
  if (route.on_device) return route.on_device();
  auto unboxed = route.is_unboxed ? unboxed_fallback(op, {.adapter = route.adapter}) : std::nullopt;
  return unboxed ? std::move(*unboxed) : fallback(op, route.adapter);
}

// Registering op by op is needed twice over: a structured op's composite default outranks a backend
// fallback, and the CUDA wheel has kernels of its own in the way.
std::optional<torch::CppFunction> choose_kernel(const c10::OperatorHandle& op,
                                                DispatchKey functionality) {
  const auto generic = torch::CppFunction::makeFromBoxedFunction<run_generic_kernel>;
  if (std::ranges::count(kCompositeForCuda, op.schema().name()) > 0 && is_composite(op)) {
    return std::nullopt;
  }
  if (op.hasKernelForDispatchKey(key_for(functionality, at::kCPU))) {
    if (is_metadata_op(op.schema(), functionality)) return generic();
    if (functionality != DispatchKey::Dense) return fallback(op);
    auto unboxed = unboxed_fallback(op);
    return unboxed ? std::move(*unboxed) : fallback(op);
  }
  if (!op.hasKernelForDispatchKey(key_for(functionality, device_type()))) return std::nullopt;
  if (is_composite(op)) return generic();
  return torch::CppFunction::makeFromBoxedFunction<run_unrouted>();
}

// What stands in for a kernel that a library built for NVIDIA's GPUs, if the CPU has none.
void refuse_nvidia_kernel(const c10::OperatorHandle& op, torch::jit::Stack* /*stack*/) {
  TORCH_CHECK_NOT_IMPLEMENTED(false, op.operator_name(), " is not available on dipu's vendor ",
                              vendor()->name, ": its library has a kernel only for NVIDIA's GPUs, ",
                              "and none for the CPU to fall back to. Use PyTorch's own ops.");
}

}  // namespace

void route_around_nvidia_kernel(const std::string& name) {
  const std::optional<c10::OperatorHandle> op = find_op(name);
  if (!op) return;
  Registrar registrar;
  if (op->hasKernelForDispatchKey(DispatchKey::CPU)) {
    registrar.add(*op, DispatchKey::CUDA, fallback(*op));
  } else if (is_composite(*op)) {
    registrar.add(*op, DispatchKey::CUDA,
                  torch::CppFunction::makeFromBoxedFunction<run_generic_kernel>());
  } else {
    registrar.add(*op, DispatchKey::CUDA,
                  torch::CppFunction::makeFromBoxedFunction<refuse_nvidia_kernel>());
  }
}

void route_ops() {
  Registrar registrar;
  const Routes routes = particular_routes();
  const std::vector<c10::OperatorHandle> ops = defined_ops();
  for (const c10::OperatorHandle& op : ops) {
    if (!is_routed(op)) continue;
    const Routes::Route* route = routes.find(c10::toString(op.operator_name()));
    for (const DispatchKey functionality : kFunctionalities) {
      const DispatchKey key = key_for(functionality, device_type());
      if (route != nullptr && std::ranges::count(route->kinds, functionality) > 0) {
        registrar.add(op, key, kernel_for(op, *route));
      } else if (auto kernel = choose_kernel(op, functionality)) {
        registrar.add(op, key, std::move(*kernel));
      }
    }
  }
  for (const DispatchKey functionality : kFunctionalities) {
    registrar.add_fallback(key_for(functionality, device_type()),
                           torch::CppFunction::makeFromBoxedFunction<run_unrouted>());
  }
  route_to_kernels(registrar, routes);
  if (mode() != Mode::kCuda) add_private_use_autocast(registrar);
  if (mode() == Mode::kRedirected) redirect_cuda_requests(registrar, ops);
}

}  // namespace dipu::backend
