include(${PROJECT_SOURCE_DIR}/cmake/nvidia.cmake)
if(NOT TARGET dipu_cuda_runtime)
  message(WARNING "CUDA's headers were not found, so PyTorch will keep its own allocator on NVIDIA's "
    "cards. Install Triton or set CUDA_HOME, and build again.")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(dipu_native_cuda STATIC ${sources})
dipu_compile_by_folder(dipu_native_cuda)
target_link_libraries(dipu_native_cuda PRIVATE dipu_core dipu_libtorch dipu_cuda_runtime c10_cuda)
target_compile_definitions(dipu_native_cuda INTERFACE DIPU_HAS_NATIVE_CUDA)
