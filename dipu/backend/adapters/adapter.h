// How the files of this folder give particular ops a route of their own.
#pragma once

#include <torch/library.h>

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

namespace dipu::backend {

// The routes of ATen's ops that differ from the plain CPU fallback. Ops are named
// without "aten::", as in "add.Tensor". One that this PyTorch release lacks is passed over.
class Routes {
 public:
  using Kinds = std::vector<c10::DispatchKey>;  // Of tensors, as in `kFunctionalities`.

  struct Route {
    std::function<torch::CppFunction()> on_device;  // Empty for a fallback.
    c10::KernelFunction adapter;
    bool is_unboxed = false;
    Kinds kinds = {c10::DispatchKey::Dense};
  };

  // `kernel` is given the device's tensors. It changes only metadata, or calls other ops.
  template <auto kernel>
  void on_device(const std::string& op) {
    routes_["aten::" + op].on_device = [] {
      return torch::CppFunction(
          c10::CompileTimeFunctionPointer<std::remove_pointer_t<decltype(kernel)>, kernel>());
    };
  }

  template <c10::KernelFunction::BoxedKernelFunction* kernel>
  void on_device_boxed(const std::string& op) {
    routes_["aten::" + op].on_device = [] {
      return torch::CppFunction::makeFromBoxedFunction<kernel>();
    };
  }

  // The fallback runs `kernel`, on CPU tensors, in place of the op's own CPU kernel. It is for ops
  // that the CPU lacks, or whose CUDA kernel takes or returns something else. Its parameters must
  // match the schema, with plain integers for SymInts.
  template <auto kernel>
  void on_cpu(const std::string& op) {
    routes_["aten::" + op].adapter = c10::KernelFunction::makeFromUnboxedFunction(
        c10::CompileTimeFunctionPointer<std::remove_pointer_t<decltype(kernel)>, kernel>());
  }

  // Like `on_cpu`, for an op whose small calls must stay cheap. `Op` is one of `at::_ops`.
  template <typename Op, typename Op::schema* kernel>
  void on_cpu_unboxed(const std::string& op) {
    on_cpu<kernel>(op);
    routes_["aten::" + op].is_unboxed = true;
  }

  // Like `on_cpu`, for a boxed kernel that several ops can share.
  template <c10::KernelFunction::BoxedKernelFunction_withDispatchKeys* kernel>
  void on_cpu_boxed(const std::string& op) {
    routes_["aten::" + op].adapter = c10::KernelFunction::makeFromBoxedFunction<kernel>();
  }

  // The fallback takes a composite op whole, because its decomposition goes NVIDIA's way for CUDA.
  void whole_on_cpu(const std::string& op) { routes_["aten::" + op]; }

  // An op's route is for dense tensors unless this says otherwise.
  void set_kinds(const std::string& op, Kinds kinds) {
    routes_.at("aten::" + op).kinds = std::move(kinds);
  }

  [[nodiscard]] const Route* find(const std::string& qualified_name) const {
    const auto found = routes_.find(qualified_name);
    return found != routes_.end() ? &found->second : nullptr;
  }

 private:
  std::unordered_map<std::string, Route> routes_;
};

void add_attention_routes(Routes& routes);
void add_contiguous_only_routes(Routes& routes);
void add_convolution_routes(Routes& routes);
void add_copy_routes(Routes& routes);
void add_cuda_dtype_routes(Routes& routes);
void add_cuda_result_routes(Routes& routes);
void add_dropout_routes(Routes& routes);
void add_fft_routes(Routes& routes);
void add_integer_division_routes(Routes& routes);
void add_loss_routes(Routes& routes);
void add_matmul_out_dtype_routes(Routes& routes);
void add_matmul_routes(Routes& routes);
void add_narrow_draw_routes(Routes& routes);
void add_narrow_lookup_routes(Routes& routes);
void add_normalization_routes(Routes& routes);
void add_nvidia_attention_routes(Routes& routes);
void add_recurrent_routes(Routes& routes);
void add_rms_norm_routes(Routes& routes);
void add_softmax_routes(Routes& routes);
void add_sparse_routes(Routes& routes);
void add_storage_routes(Routes& routes);
void add_stub_caller_routes(Routes& routes);
void add_sync_batch_norm_routes(Routes& routes);
void add_wide_composite_routes(Routes& routes);

}  // namespace dipu::backend
