# pybind11 comes from torch's own headers, so that both modules share its internals.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
Python_add_library(_C MODULE WITH_SOABI ${sources})
dipu_compile_by_folder(_C)
target_link_libraries(_C PRIVATE dipu_backend $<TARGET_NAME_IF_EXISTS:dipu_native_cuda> torch_python)
target_precompile_headers(_C PRIVATE <torch/csrc/utils/pybind.h>)
# Bindings do little but convert arguments, and optimising them is most of their build time.
target_compile_options(_C PRIVATE -O1)
install(TARGETS _C LIBRARY DESTINATION .)
