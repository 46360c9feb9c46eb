#include "dipu/backend/adapters/adapter.h"

#include <algorithm>

namespace dipu::backend {

void Adapters::keep(const std::vector<std::string>& ops, const Adapter& adapter) {
  for (const std::string& name : ops) {
    const auto op = find_op("aten::" + name);
    const bool is_second = op && !by_op_.emplace(*op, adapter).second;
    TORCH_INTERNAL_ASSERT(!is_second, name, " has two adapters.");
  }
}

const Adapter* Adapters::find(const c10::OperatorHandle& op, c10::DispatchKey kind) const {
  const auto found = by_op_.find(op);
  return found != by_op_.end() && std::ranges::count(found->second.kinds, kind) > 0 ? &found->second
                                                                                    : nullptr;
}

const Adapters& adapters() {
  static const auto* const all = [] {
    auto* made = new Adapters;
    for (const auto* file = AdapterFile::first; file != nullptr; file = file->next) {
      file->add(*made);
    }
    return made;
  }();
  return *all;
}

}  // namespace dipu::backend
