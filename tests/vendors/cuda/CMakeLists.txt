# The tests build this project themselves. With a CUDA wheel in DIPU_TORCH_DIR, it has the targets
# that need NVIDIA's headers too.
cmake_minimum_required(VERSION 3.24)
project(dipu_stand_in LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
find_package(Threads REQUIRED)

cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../../..)
include_directories(${root} ${root}/dipu/include)

file(GLOB engine CONFIGURE_DEPENDS ${root}/vendors/simulator/*.cpp)
add_library(stand_in_driver SHARED stand_in/memory.cpp stand_in/model.cpp stand_in/streams.cpp ${engine})
target_link_libraries(stand_in_driver PRIVATE Threads::Threads)
set_source_files_properties(${engine} PROPERTIES UNITY_GROUP engine)
set_target_properties(stand_in_driver PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

include(${root}/cmake/nvidia.cmake)
if(EXISTS ${DIPU_TORCH_DIR}/lib/libc10_cuda.so AND TARGET dipu_cuda_headers)
  add_library(stand_in_runtime SHARED stand_in/runtime.cpp)
  target_link_libraries(stand_in_runtime PRIVATE stand_in_driver dipu_cuda_headers)

  add_library(extension MODULE extension.cpp)
  target_include_directories(extension SYSTEM PRIVATE ${DIPU_TORCH_DIR}/include)
  target_link_directories(extension PRIVATE ${DIPU_TORCH_DIR}/lib)
  target_link_libraries(extension PRIVATE c10 c10_cuda dipu_cuda_headers)

  add_library(cuda_declarations OBJECT declarations.cpp)
  target_link_libraries(cuda_declarations PRIVATE dipu_cuda_headers)
endif()
