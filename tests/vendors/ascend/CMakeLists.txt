# The tests build this project themselves. Its libraries land in cann/lib64, as in an install of CANN.
cmake_minimum_required(VERSION 3.24)
project(dipu_stand_in_cann LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/cann/lib64)
# A copy of the folder stands alone, and loads without Python, as `dipu conform` needs.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH $ORIGIN ${DIPU_TORCH_DIR}/lib)
# Most of the time goes to reading headers, so each library is compiled as one unit.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
find_package(Threads REQUIRED)

cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../../..)
include_directories(${root} ${root}/dipu/include)

file(GLOB engine CONFIGURE_DEPENDS ${root}/vendors/simulator/*.cpp)
add_library(ascendcl SHARED
  stand_in/devices.cpp stand_in/facts.cpp stand_in/graphs.cpp
  stand_in/memory.cpp stand_in/model.cpp
  stand_in/old_descriptors.cpp stand_in/options.cpp stand_in/streams.cpp ${engine})
target_link_libraries(ascendcl PRIVATE Threads::Threads)

add_library(nnopbase SHARED stand_in/descriptors.cpp stand_in/framework_cache.cpp)
target_link_libraries(nnopbase PUBLIC ascendcl)

file(GLOB ops CONFIGURE_DEPENDS stand_in/ops/*.cpp)
add_library(opapi SHARED stand_in/executors.cpp stand_in/log.cpp stand_in/op.cpp stand_in/value.cpp ${ops})
set_source_files_properties(stand_in/value.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(opapi SYSTEM PRIVATE ${DIPU_TORCH_DIR}/include)
target_link_directories(opapi PRIVATE ${DIPU_TORCH_DIR}/lib)
target_link_libraries(opapi PUBLIC nnopbase PRIVATE torch_cpu c10)

add_library(acl_op_compiler SHARED stand_in/op_compiler.cpp)
target_link_libraries(acl_op_compiler PRIVATE opapi)

add_library(hccl SHARED stand_in/hccl.cpp stand_in/mesh.cpp)
target_link_libraries(hccl PRIVATE opapi Threads::Threads)
