#pragma once

namespace dipu::backend {

// Catches every op on a tiled tensor above autograd, before a composite op can decompose into
// views. Only views, bookkeeping and the vendor's own kernels for tiles get the tensor itself.
// Only a benchmark takes it out again, while no tensor is tiled and no other thread runs ops.
void set_tiling_hook(bool is_installed);

}  // namespace dipu::backend
