// Kernels that Python runs on the CPU, and that move the device's bytes for themselves, because
// only running one shows what it reads and writes. Each is launched as a fallback of its own op.
#include <c10/core/SafePyObject.h>
#include <torch/csrc/PyInterpreter.h>
#include <torch/library.h>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/base/recorder.h"
#include "dipu/backend/launch/launch.h"
#include "dipu/core/memory/process_allocators.h"
#include "dipu/core/runtime/transfer.h"
#include "dipu/python/bindings.h"

namespace dipu::python {
namespace {

// As an argument of the op, it lives as long as a graph that has recorded the call.
struct PythonKernel final : torch::CustomClassHolder {
  explicit PythonKernel(py::function kernel)
      : function(kernel.release().ptr(), getPyInterpreter()) {}

  c10::SafePyObject function;
};

// The arguments are the tensors and the PythonKernel.
void run_python_kernel(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const std::vector<at::Tensor> tensors = torch::jit::peek(*stack, 0, 2).toTensorVector();
  Stream& stream = backend::current_stream_at(tensors.empty() ? -1 : tensors[0].device().index());
  if (backend::is_capturing(stream)) {
    return backend::recorder().record_call(op, stream, *stack, backend::Overload::kAsCalled);
  }
  const auto kernel = c10::static_intrusive_pointer_cast<PythonKernel>(stack->back().toCapsule());
  stack->back() = c10::IValue();  // Observers keep the arguments, on any thread.
  const auto describe = [&] {
    return backend::describe_launch(backend::LaunchKind::kFallback, op, stream,
                                    torch::jit::last(*stack, 2));
  };
  backend::launch(describe, [&] {
    const py::gil_scoped_acquire locked;
    py::handle(kernel->function.ptr(getPyInterpreter()))(tensors);
  });
  torch::jit::drop(*stack, 2);
}

// The GIL guards the definitions.
c10::OperatorHandle python_kernel_op(const std::string& library, const std::string& kernel) {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  const c10::OperatorName name(library + "::" + kernel, "");
  if (const auto known = dispatcher.findSchema(name)) return *known;
  static auto* const libraries = new std::map<std::string, torch::Library>;
  const auto place =
      libraries->try_emplace(library, torch::Library::FRAGMENT, library, std::nullopt, __FILE__, 0);
  c10::FunctionSchema schema(name.name, "",
                             {c10::Argument("tensors", c10::ListType::ofTensors()),
                              c10::Argument("kernel", c10::CapsuleType::get())},
                             {});
  place.first->second.def(std::move(schema),
                          torch::CppFunction::makeFromBoxedFunction<run_python_kernel>());
  return dispatcher.findSchemaOrThrow(name.name.c_str(), "");
}

// Past the dispatcher, since autograd and Python's modes do not see such a kernel on CUDA either.
void launch_python_kernel(const std::string& library, const std::string& name,
                          const std::vector<at::Tensor>& tensors, py::function kernel) {
  const c10::OperatorHandle op = python_kernel_op(library, name);
  torch::jit::Stack stack{
      tensors, c10::IValue::make_capsule(c10::make_intrusive<PythonKernel>(std::move(kernel)))};
  const py::gil_scoped_release unlocked;
  const backend::PlainDispatch plain;
  run_python_kernel(op, &stack);
}

void* pointer_from(uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python holds addresses as integers.
  return reinterpret_cast<void*>(address);
}

// Each run is an offset and a length, which are the same on both sides.
void copy_runs(int index, bool is_upload, uintptr_t destination, uintptr_t source,
               const std::vector<std::pair<size_t, size_t>>& runs) {
  std::vector<Region> regions;
  regions.reserve(runs.size());
  for (const auto& [offset, bytes] : runs)
    regions.push_back({.offset = offset, .run_bytes = bytes});
  copy_regions(backend::current_stream_at(index),
               is_upload ? DIPU_COPY_HOST_TO_DEVICE : DIPU_COPY_DEVICE_TO_HOST,
               pointer_from(destination), pointer_from(source), regions);
}

std::optional<std::pair<uintptr_t, size_t>> allocation_at(int index, uintptr_t address) {
  const Block* block = device_cache(backend::device_at(index)).block_at(pointer_from(address));
  if (block == nullptr) return std::nullopt;
  return std::pair(reinterpret_cast<uintptr_t>(block->address),
                   static_cast<const Chunk*>(block)->requested);
}

}  // namespace

void bind_python_kernels(py::module_& module) {
  module.def("launch_python_kernel", launch_python_kernel);
  module.def("copy_runs", copy_runs, Unlocked());
  module.def("allocation_at", allocation_at);
}

}  // namespace dipu::python
