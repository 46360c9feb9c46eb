// What the device needs in the modes where it is PrivateUse1 and not CUDA.
#pragma once

#include "dipu/backend/base/registrar.h"

namespace dipu::backend {

// Gives PrivateUse1 the autocast rules that CUDA has.
void add_private_use_autocast(Registrar& registrar);

// Makes factories give the device's tensors when they are asked for "cuda".
void redirect_cuda_requests(Registrar& registrar);

}  // namespace dipu::backend
