#include "dipu/backend/base/registrar.h"

namespace dipu::backend {

std::vector<c10::OperatorHandle> defined_ops() {
  std::vector<c10::OperatorHandle> ops;
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (const auto op = dispatcher.findSchema(name)) ops.push_back(*op);
  }
  return ops;
}

std::optional<c10::OperatorHandle> find_op(const std::string& name) {
  const size_t dot = name.find('.');
  return c10::Dispatcher::singleton().findSchema(
      {name.substr(0, dot), dot == std::string::npos ? "" : name.substr(dot + 1)});
}

std::string bare_name_of(const c10::OperatorHandle& op) {
  const auto& [name, overload] = op.operator_name();
  return name.substr(name.find("::") + 2) + (overload.empty() ? "" : ".") + overload;
}

void Registrar::add(const c10::OperatorHandle& op, c10::DispatchKey key,
                    torch::CppFunction kernel) {
  const c10::OperatorName& name = op.operator_name();
  library(name.name.substr(0, name.name.find("::")), key)
      .impl(c10::toString(name).c_str(), std::move(kernel));
}

void Registrar::add_fallback(c10::DispatchKey key, torch::CppFunction kernel) {
  library("_", key).fallback(std::move(kernel));
}

void Registrar::process(const c10::Warning& warning) {
  if (warning.msg().find("Overriding a previously registered kernel") == std::string::npos) {
    outer_->process(warning);
  }
}

torch::Library& Registrar::library(const std::string& name_space, c10::DispatchKey key) {
  torch::Library*& library = libraries_[{name_space, key}];
  if (library == nullptr) {
    library = new torch::Library(torch::Library::IMPL, name_space, key, __FILE__, __LINE__);
  }
  return *library;
}

}  // namespace dipu::backend
