# The C and C++ libraries as `cmake --install` puts them, in the components "runtime" and "compiler".

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/strop)

# Installs a library with its header, as strop::COMPONENT for CMake and under its file's name for pkg-config.
# A fourth argument names a library that comes with it.
function(strop_publish target component description)
  strop_seal(${target})
  target_link_options(${target} PRIVATE -Wl,-z,nodelete)  # its idle threads outlive dlclose
  if(NOT STROP_SANITIZE)
    target_link_options(${target} PRIVATE -s -Wl,--no-undefined)
  endif()
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${CMAKE_SOURCE_DIR}/include>
                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${component} SOVERSION 0)
  install(TARGETS ${target} EXPORT ${component} COMPONENT ${component})
  install(EXPORT ${component} NAMESPACE strop:: DESTINATION ${package_folder} COMPONENT ${component})
  install(FILES include/strop/${component}.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/strop COMPONENT ${component})

  get_target_property(name ${target} OUTPUT_NAME)
  if(NOT name)
    set(name ${target})
  endif()
  set(requires ${ARGN})
  file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/library.pc.in ${name}.pc @ONLY)
  install(FILES ${CMAKE_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT ${component})
endfunction()

write_basic_package_version_file(strop-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/strop-config.cmake ${CMAKE_BINARY_DIR}/strop-config-version.cmake DESTINATION ${package_folder}
        COMPONENT runtime)
# Where runtime.h looks first. A program's own copy, of any version, has the same guard and takes its place.
install(FILES ${DLPACK_HEADER} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/strop/dlpack COMPONENT runtime)
install(TARGETS strop-worker COMPONENT runtime)
