// "dipu" as another word for "cuda" in device strings.
#pragma once

namespace dipu::backend {

// Has PyTorch read "dipu" and "dipu:1" as "cuda" and "cuda:1", wherever it takes a device's name.
//
// Naming PrivateUse1 "dipu" would make a second device type, and make that the accelerator.
// Wrapping Python's functions would slow each call and miss some. But every name goes through one
// constructor in libc10, so libtorch's links to it are pointed at a function that knows the word.
void read_dipu_as_cuda();

}  // namespace dipu::backend
