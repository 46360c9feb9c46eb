// Passing device storages to other processes.
#pragma once

#include <c10/core/Storage.h>

#include <string>

namespace dipu::backend {

// Moves the storage into memory that other processes can open, unless it is there already, and
// returns the vendor's handle. The storage is not empty, and the vendor has memory export.
std::string export_storage(c10::StorageImpl& storage);

// A storage over the memory that `handle` names. Once it is closed, the file `lease` is removed.
c10::Storage open_exported_storage(int device_index, const std::string& handle, size_t bytes,
                                   const std::string& lease);

}  // namespace dipu::backend
