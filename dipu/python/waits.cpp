
#include "dipu/backend/device/autograd_threads.h"
#include "dipu/core/runtime/wait.h"
#include "dipu/python/bindings.h"

namespace dipu::python {
namespace {

bool holds_gil() { return Py_IsInitialized() != 0 && PyGILState_Check() != 0; }

unsigned long main_thread = 0;  // NOLINT(google-runtime-int): Python's type.

// Python raises KeyboardInterrupt in the place of this error, as soon as backward() has returned.
void end_backward_after_ctrl_c() {
  if (!backend::take_ctrl_c_in_backward()) return;
  const py::gil_scoped_acquire locked;
  if (py::module_::import("torch_dipu._runtime.interrupts")
          .attr("is_main_thread_held_up")()
          .cast<bool>()) {
    throw std::runtime_error("Ctrl-C ended a wait for the device.");
  }
}

constexpr WaitHooks kPythonWaits = {
    .run_unlocked =
        [](const std::function<void()>& sleep) {
          // With PyTorch's own NVIDIA kernels, this is the first that dipu sees of a pass.
          backend::listen_for_ctrl_c_in_backward();
          std::optional<py::gil_scoped_release> unlocked;
          if (holds_gil()) unlocked.emplace();
          sleep();
        },
    // Only the main thread runs signal handlers.
    .check_interrupt =
        [] {
          if (Py_IsInitialized() == 0) return;
          if (PyThread_get_thread_ident() != main_thread) return end_backward_after_ctrl_c();
          const py::gil_scoped_acquire locked;
          if (PyErr_CheckSignals() != 0) throw py::error_already_set();
        },
};

}  // namespace

void let_python_join_waits() {
  main_thread = py::module_::import("threading").attr("main_thread")().attr("ident").cast<size_t>();
  set_wait_hooks(kPythonWaits);
}

}  // namespace dipu::python
