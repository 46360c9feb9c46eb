# Built only when it is named.
add_executable(allocator_scaling EXCLUDE_FROM_ALL allocator_scaling.cpp)
target_link_libraries(allocator_scaling PRIVATE dipu_core)
