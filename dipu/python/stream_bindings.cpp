#include <torch/csrc/Event.h>
#include <torch/csrc/Stream.h>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/memory/allocator_bridge.h"
#include "dipu/python/bindings.h"

namespace dipu::python {
namespace {

using backend::device_at;
using backend::from_torch;

// What torch.cuda builds a stream from: its id, device index and device type.
using StreamFields = std::tuple<int64_t, int, int>;

StreamFields fields_of(const Stream& stream) {
  return {stream.id(), stream.device().index(), static_cast<int>(backend::device_type())};
}

Stream& stream_with(const StreamFields& fields) {
  const auto [id, index, type] = fields;
  return from_torch(c10::Stream::unpack3(id, static_cast<c10::DeviceIndex>(index),
                                         static_cast<c10::DeviceType>(type)));
}

// A zeroed instance. On the CUDA wheel, the base class's own constructor would call NVIDIA's
// runtime.
py::object allocate_instance(const py::type& cls, PyTypeObject* base) {
  auto* type = reinterpret_cast<PyTypeObject*>(cls.ptr());
  TORCH_CHECK_TYPE(PyType_IsSubtype(type, base) != 0, "Expected a subclass of ", base->tp_name);
  auto instance = py::reinterpret_steal<py::object>(type->tp_alloc(type, 0));
  if (!instance) throw py::error_already_set();
  return instance;
}

py::object new_stream_object(const py::type& cls, const StreamFields& fields) {
  const StreamFields checked = fields_of(stream_with(fields));
  py::object instance = allocate_instance(cls, THPStreamClass);
  auto& stream = *reinterpret_cast<THPStream*>(instance.ptr());
  std::tie(stream.stream_id, stream.device_index, stream.device_type) = checked;
  return instance;
}

c10::Event& event_in(const py::handle& instance) {
  TORCH_CHECK_TYPE(THPEvent_Check(instance.ptr()), "Expected an Event");
  return reinterpret_cast<THPEvent*>(instance.ptr())->event;
}

py::object new_event_object(const py::type& cls, bool is_timed) {
  py::object instance = allocate_instance(cls, THPEventClass);
  new (&event_in(instance))
      c10::Event(backend::device_type(),
                 is_timed ? c10::EventFlag::BACKEND_DEFAULT : c10::EventFlag::PYTORCH_DEFAULT);
  return instance;
}

}  // namespace

void bind_streams(py::module_& module) {
  module.def("current_stream",
             [](int index) { return fields_of(backend::current_stream_at(index)); });
  module.def("default_stream",
             [](int index) { return fields_of(device_at(index).default_stream()); });
  module.def("pool_stream", [](int index, int priority) {
    return fields_of(backend::pool_stream(device_at(index), priority));
  });
  module.def("stream_from_handle", [](uintptr_t handle, int index) {
    return fields_of(device_at(index).stream_from_handle(handle));
  });
  module.def("set_stream", [](const StreamFields& fields) {
    Stream& stream = stream_with(fields);
    set_current_device_index(stream.device().index());
    set_current_stream(stream);
  });
  module.def("stream_handle",
             [](const StreamFields& fields) { return stream_with(fields).handle(); });
  module.def("stream_priority",
             [](const StreamFields& fields) { return stream_with(fields).priority(); });
  module.attr("stream_priority_range") =
      std::pair(Device::kNormalPriority, Device::kUrgentPriority);
  module.def("new_stream_object", new_stream_object);

  module.def("new_event_object", new_event_object);
  module.def("release_event", [](const py::handle& event) {
    c10::Event blank(backend::device_type());
    std::swap(event_in(event), blank);
  });
  module.def("elapsed_time", [](const py::handle& start, const py::handle& end) {
    return event_in(start).elapsedTime(event_in(end));
  });
}

}  // namespace dipu::python
