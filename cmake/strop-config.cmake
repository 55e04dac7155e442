# find_package(strop) gives strop::runtime, and strop::compiler where that is installed.

foreach(component runtime compiler)
  include(${CMAKE_CURRENT_LIST_DIR}/${component}.cmake OPTIONAL RESULT_VARIABLE strop_${component}_FOUND)
endforeach()

foreach(component IN LISTS strop_FIND_COMPONENTS)
  if(strop_FIND_REQUIRED_${component} AND NOT strop_${component}_FOUND)
    set(strop_FOUND FALSE)
    set(strop_NOT_FOUND_MESSAGE "This installation of strop has no component '${component}'.")
  endif()
endforeach()
