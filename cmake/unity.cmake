# Most of a source's compile time goes into headers and templates that its neighbours use too, so the
# sources of each folder are compiled as one. Their private names must therefore differ.
option(DIPU_UNITY "Compile each folder as one unit. Off: rebuilding one file is quicker." ON)

function(dipu_compile_by_folder target)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${DIPU_UNITY} UNITY_BUILD_MODE GROUP)
endfunction()
