# Finds what strop is built from, and names every missing Debian package at once.

set(missing_packages "")

macro(strop_need kind variable name package)
  cmake_language(CALL find_${kind} ${variable} NAMES ${name})
  if(NOT ${variable})
    list(APPEND missing_packages ${package})
  endif()
endmacro()

# The headers are Debian's here too, and SQLite, whose archive asks nothing new of glibc. The rest is conda's.
if(STROP_PORTABLE)
  set(LLVM_CONFIG ${STROP_PORTABLE}/bin/llvm-config)
  set(ZLIB_LIBRARY ${STROP_PORTABLE}/lib/libz.a)
  set(ZSTD_LIBRARY ${STROP_PORTABLE}/lib/libzstd.a)
  set(SQLITE_LIBRARY /usr/lib/x86_64-linux-gnu/libsqlite3.a)
  set(GCC_LIBRARY gcc)  # the archive: an old libgcc_s lacks the conversions of half floats
  add_compile_options(-idirafter/usr/include -DFMT_HEADER_ONLY)
  add_link_options(-static-libstdc++ -Wl,-Bsymbolic)
endif()

if(NOT STROP_RUNTIME_ONLY)
  strop_need(program LLVM_CONFIG llvm-config-19 llvm-19-dev)
  if(NOT STROP_PORTABLE)
    find_library(FMT_LIBRARY fmt)
  endif()
  strop_need(library SQLITE_LIBRARY sqlite3 libsqlite3-dev)
  strop_need(library ZLIB_LIBRARY z zlib1g-dev)
  strop_need(library ZSTD_LIBRARY zstd libzstd-dev)
  strop_need(file JSON_HEADER nlohmann/json.hpp nlohmann-json3-dev)
endif()
strop_need(file FMT_HEADER fmt/format.h libfmt-dev)
strop_need(file PROTOZERO_HEADER protozero/pbf_reader.hpp libprotozero-dev)
strop_need(file XXHASH_HEADER xxhash.h libxxhash-dev)
strop_need(file DLPACK_HEADER dlpack/dlpack.h libdlpack-dev)
strop_need(file OPENCL_HEADER CL/cl.h opencl-c-headers)

if(LLVM_CONFIG)
  execute_process(COMMAND ${LLVM_CONFIG} --version OUTPUT_VARIABLE LLVM_VERSION OUTPUT_STRIP_TRAILING_WHITESPACE)
  execute_process(COMMAND ${LLVM_CONFIG} --includedir
                  OUTPUT_VARIABLE LLVM_INCLUDE_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
  execute_process(COMMAND ${LLVM_CONFIG} --link-static --libfiles x86codegen aarch64codegen irreader
                  OUTPUT_VARIABLE LLVM_LIBRARIES OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed)
  # Debian ships llvm-config without the headers and static libraries.
  if(failed OR NOT EXISTS ${LLVM_INCLUDE_DIR}/llvm-c/Core.h)
    list(APPEND missing_packages llvm-19-dev)
  endif()
  separate_arguments(LLVM_LIBRARIES)
  list(APPEND LLVM_LIBRARIES ${ZLIB_LIBRARY} ${ZSTD_LIBRARY})
endif()

if(NOT STROP_RUNTIME_ONLY)
  find_path(ONNXRUNTIME_HEADERS onnxruntime_env_config_keys.h HINTS ENV ONNXRUNTIME_ROOT  # it came with 1.24
            PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session)
  if(NOT ONNXRUNTIME_HEADERS)
    message(STATUS "No provider for ONNX Runtime: ONNXRUNTIME_ROOT names no folder with its headers of 1.24 or later")
  endif()
endif()

if(missing_packages)
  list(JOIN missing_packages " " names)
  message(FATAL_ERROR "strop cannot be built without these Debian packages. Install them with:\n"
                      "  apt-get install ${names}\n")
endif()

find_package(Threads REQUIRED)

find_program(CCACHE ccache)
if(CCACHE AND (STROP_TESTS OR STROP_SANITIZE OR STROP_PORTABLE))
  # Paths relative to the checkout let several checkouts share one cache. Precompiled headers need the sloppiness.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${CMAKE_SOURCE_DIR} CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
endif()
