// The CPU wheel refuses torch.cuda.FloatTensor and its kin by a flag in each type's C struct.
#include <c10/util/ScopeExit.h>

#include "dipu/python/bindings.h"

namespace dipu::python {
namespace {

// The start of PyTorch's PyTensorType, which no header declares.
struct TensorTypeHead {
  PyTypeObject type;
  PyObject* dtype;
  PyObject* layout;
  bool is_cuda;
};

newfunc construct_tensor = nullptr;

TensorTypeHead& head_of(const py::handle& cls) {
  auto& head = *reinterpret_cast<TensorTypeHead*>(cls.ptr());
  TORCH_CHECK(head.dtype == cls.attr("dtype").ptr() && head.layout == cls.attr("layout").ptr(),
              "dipu does not know how this PyTorch lays out its tensor types.");
  return head;
}

// The flag is also what `torch.cuda.FloatTensor.is_cuda` reads, so it is cleared only for a call.
template <typename Call>
auto without_cuda_flag(TensorTypeHead& head, const Call& call) {
  const bool was_cuda = std::exchange(head.is_cuda, false);
  // Calls can overlap, since the GIL is released inside. The first one restores the flag.
  const auto restore = c10::make_scope_exit([&] { head.is_cuda |= was_cuda; });
  return call();
}

PyObject* construct_cuda_tensor(PyTypeObject* type, PyObject* arguments, PyObject* keywords) {
  return without_cuda_flag(*reinterpret_cast<TensorTypeHead*>(type),
                           [&] { return construct_tensor(type, arguments, keywords); });
}

}  // namespace

void bind_tensor_types(py::module_& module) {
  module.def("enable_tensor_type", [](const py::handle& cls) {
    construct_tensor = std::exchange(head_of(cls).type.tp_new, construct_cuda_tensor);
  });
  module.def("call_with_tensor_type", [](const py::object& function, const py::handle& cls) {
    without_cuda_flag(head_of(cls), [&] { return function(cls); });
  });
}

}  // namespace dipu::python
