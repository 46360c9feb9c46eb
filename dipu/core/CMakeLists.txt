# The core includes no libtorch header.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(dipu_core STATIC ${sources})
dipu_compile_by_folder(dipu_core)
# These folders are too small to be worth a unit each.
file(GLOB small memory/base/*.cpp memory/simulation/*.cpp)
set_source_files_properties(${small} PROPERTIES UNITY_GROUP watchers)
target_include_directories(dipu_core PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(dipu_core PUBLIC dipu_vendor_header Threads::Threads ${CMAKE_DL_LIBS})
