cmake_minimum_required(VERSION 3.25)
file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(strop VERSION ${version} LANGUAGES CXX)

option(STROP_TESTS "Build the C++ tests, and treat warnings as errors" OFF)
option(STROP_RUNTIME_ONLY "Build only libstrop_runtime and strop-worker, which need no LLVM" OFF)
set(STROP_SANITIZE "" CACHE STRING "Clang's sanitizers: address (with UBSan and the fuzzers) or thread")
set(STROP_PORTABLE "" CACHE PATH "A conda environment whose LLVM and C++ library make a wheel for an old glibc")
set(STROP_KIT_HEADERS "" CACHE PATH "The headers of the Python that the kit is for")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The time goes to generated code, so the compiler itself is built for a short edit-to-test cycle.
set(CMAKE_CXX_FLAGS_RELEASE "-O1")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  add_compile_options(-fsigned-char -ffp-contract=off -Wno-psabi)  # as on x86, so that both fold constants alike
endif()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)

if(STROP_SANITIZE STREQUAL "address")
  # UBSan cannot check the type of a generated function.
  set(sanitizers -fsanitize=address,undefined -fno-sanitize=function -fno-sanitize-recover=all)
  set(instrumented ${sanitizers} -fsanitize=fuzzer-no-link -D_GLIBCXX_ASSERTIONS -gline-tables-only)
elseif(STROP_SANITIZE STREQUAL "thread")
  set(sanitizers -fsanitize=thread -shared-libsan -frtlib-add-rpath)
  set(instrumented -fsanitize=thread -gline-tables-only)
endif()

add_library(strop_warnings INTERFACE)
target_compile_options(strop_warnings INTERFACE -Wall -Wextra)
if(STROP_TESTS AND NOT STROP_SANITIZE)
  target_compile_options(strop_warnings INTERFACE -Werror)
endif()

# Only for development, so that every other build still finds a missing include.
function(strop_precompile target)
  if(STROP_TESTS AND NOT STROP_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
    target_precompile_headers(${target} PRIVATE ${ARGN} <algorithm> <array> <cmath> <functional> <map> <memory> <mutex>
                              <optional> <ranges> <set> <span> <string> <vector> <fmt/format.h>)
  endif()
endfunction()

# Makes a library that is safe to load into any process, and to exit from at any time.
function(strop_seal target)
  target_sources(${target} PRIVATE src/base/no_exit_destructors.cpp)
  target_link_options(${target} PRIVATE -Wl,--wrap=__cxa_atexit -Wl,--gc-sections -Wl,--as-needed
                      -Wl,--version-script=${CMAKE_SOURCE_DIR}/cmake/exports.map)
endfunction()

# All that runs a model. It sees no LLVM, and links to nothing but the standard libraries.
file(GLOB runtime_sources CONFIGURE_DEPENDS src/base/*.cpp src/device/*.cpp src/runtime/*.cpp src/generation/*.cpp
     src/artifact/*.cpp src/worker/*.cpp src/codegen/machine_code.cpp src/api/dlpack.cpp)
list(FILTER runtime_sources EXCLUDE REGEX "no_exit_destructors|worker/main")
add_library(strop_running STATIC ${runtime_sources})
target_include_directories(strop_running PUBLIC src)
target_link_libraries(strop_running PUBLIC strop_warnings ${GCC_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(strop_running PRIVATE FMT_HEADER_ONLY STROP_LIBRARY_FOLDER="${CMAKE_INSTALL_LIBDIR}")
target_compile_options(strop_running PUBLIC ${instrumented} PRIVATE -ffunction-sections -fdata-sections)
target_link_options(strop_running PUBLIC ${sanitizers})
strop_precompile(strop_running)
set_property(SOURCE src/base/version.cpp PROPERTY COMPILE_DEFINITIONS STROP_VERSION="${PROJECT_VERSION}")
set(hot_sources ${runtime_sources})
list(FILTER hot_sources INCLUDE REGEX "src/(runtime/|generation/|worker/values|base/digest|api/dlpack)")
# They are part of every load, call or trial. GCC crashes on a header that was precompiled at another level.
set_source_files_properties(${hot_sources} PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
# Their loops over the vocabulary need vectors.
set_property(SOURCE src/generation/scores.cpp src/generation/beam_search.cpp PROPERTY COMPILE_OPTIONS -O3)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  foreach(extension avx2 avx512f)
    set_property(SOURCE src/runtime/vector_call_${extension}.cpp APPEND PROPERTY COMPILE_OPTIONS -m${extension})
  endforeach()
endif()
if(STROP_TESTS AND CMAKE_CROSSCOMPILING)  # most of each file's time goes to fmt
  set_property(SOURCE ${hot_sources} PROPERTY COMPILE_OPTIONS)
  set_property(SOURCE src/device/opencl.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)  # its names are CUDA's too
  set_target_properties(strop_running PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)
endif()

add_executable(strop-worker src/worker/main.cpp)
add_library(strop_runtime SHARED src/api/runtime.cpp)
foreach(target strop-worker strop_runtime)
  target_link_libraries(${target} PRIVATE strop_running)
  target_compile_definitions(${target} PRIVATE FMT_HEADER_ONLY)
endforeach()
target_link_options(strop-worker PRIVATE -Wl,--as-needed -Wl,--gc-sections)

include(cmake/install.cmake)
strop_publish(strop_runtime runtime "Runs models that strop has compiled")
if(STROP_RUNTIME_ONLY)
  return()
endif()

# LLVM, alone in a library that exports only strop_* and is loaded on first use.
add_library(strop_llvm MODULE src/codegen/llvm_bridge.cpp)
target_include_directories(strop_llvm PRIVATE src)
target_include_directories(strop_llvm SYSTEM PRIVATE ${LLVM_INCLUDE_DIR})
target_link_libraries(strop_llvm PRIVATE strop_warnings ${LLVM_LIBRARIES} Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(strop_llvm PRIVATE -s -Wl,--no-undefined)
strop_seal(strop_llvm)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER sources EXCLUDE REGEX "llvm_bridge|no_exit_destructors|worker/main|src/api/|src/provider/")
list(REMOVE_ITEM sources ${runtime_sources})
add_library(strop STATIC ${sources})
target_link_libraries(strop PUBLIC strop_running ${FMT_LIBRARY} ${SQLITE_LIBRARY})
strop_precompile(strop)

add_library(strop_with_helpers INTERFACE)
target_link_libraries(strop_with_helpers INTERFACE strop)
add_dependencies(strop_with_helpers strop_llvm strop-worker)

add_library(strop_compiler SHARED src/api/compiler.cpp)
target_link_libraries(strop_compiler PRIVATE strop_with_helpers INTERFACE strop_runtime)
set_target_properties(strop_compiler PROPERTIES OUTPUT_NAME strop)
strop_publish(strop_compiler compiler "Compiles and tunes ONNX models" strop_runtime)
install(TARGETS strop_llvm strop-worker DESTINATION ${CMAKE_INSTALL_LIBDIR}/strop COMPONENT compiler)

# ONNX Runtime's plug-in. It needs only that library's headers.
if(ONNXRUNTIME_HEADERS)
  file(GLOB provider_sources CONFIGURE_DEPENDS src/provider/*.cpp)
  add_library(strop_provider MODULE ${provider_sources})
  target_include_directories(strop_provider SYSTEM PRIVATE ${ONNXRUNTIME_HEADERS})
  target_link_libraries(strop_provider PRIVATE strop_with_helpers)
  target_link_options(strop_provider PRIVATE -Wl,-z,nodelete)  # its idle threads outlive dlclose
  strop_seal(strop_provider)
  add_dependencies(strop_compiler strop_provider)
  install(TARGETS strop_provider DESTINATION ${CMAKE_INSTALL_LIBDIR}/strop COMPONENT compiler)
endif()

if(SKBUILD)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
  find_package(nanobind CONFIG REQUIRED)
  if(STROP_TESTS OR STROP_SANITIZE)
    set(symbols NOSTRIP)  # for debuggers and profilers
  endif()
  file(GLOB binding_sources CONFIGURE_DEPENDS python/*.cpp)
  nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS ${symbols} ${binding_sources})
  target_link_libraries(_core PRIVATE strop_with_helpers)
  strop_seal(_core)
  set_property(SOURCE python/bindings.cpp PROPERTY COMPILE_DEFINITIONS
    "STROP_BUILT_WITH=\"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}, LLVM ${LLVM_VERSION}\"")
  set_source_files_properties(python/aliases.cpp python/tensor_runner.cpp PROPERTIES COMPILE_OPTIONS -O2)
  install(TARGETS _core strop_llvm strop-worker DESTINATION strop COMPONENT python)
  add_dependencies(_core strop_runtime)
  install(TARGETS strop_runtime DESTINATION strop/lib COMPONENT python)
  install(FILES include/strop/runtime.h DESTINATION strop/include/strop COMPONENT python)
  install(FILES ${DLPACK_HEADER} DESTINATION strop/include/strop/dlpack COMPONENT python)
  if(ONNXRUNTIME_HEADERS)
    add_dependencies(_core strop_provider)
    install(TARGETS strop_provider DESTINATION strop COMPONENT python)
  endif()
  include(cmake/notices.cmake)

  if(STROP_KIT_HEADERS)  # the same module for the kit's Python, from the objects that are built already
    add_library(kit_core MODULE EXCLUDE_FROM_ALL ${binding_sources} ${NB_DIR}/src/nb_combined.cpp)
    target_include_directories(kit_core SYSTEM PRIVATE ${STROP_KIT_HEADERS} ${NB_DIR}/include ${NB_DIR}/ext/robin_map/include)
    target_link_libraries(kit_core PRIVATE strop_with_helpers)
    set_property(SOURCE ${NB_DIR}/src/nb_combined.cpp PROPERTY COMPILE_OPTIONS -w -O2 -fno-strict-aliasing)
    strop_seal(kit_core)
  endif()
endif()

if(STROP_TESTS)
  find_package(GTest REQUIRED)
  file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/*.cpp)
  list(FILTER test_sources EXCLUDE REGEX "tests/(fuzz|cuda)/")
  add_executable(strop_tests ${test_sources})
  target_include_directories(strop_tests PRIVATE tests)
  target_link_libraries(strop_tests PRIVATE strop_with_helpers GTest::gmock GTest::gtest_main)
  target_link_libraries(strop_tests PRIVATE strop_runtime)
  strop_precompile(strop_tests <gmock/gmock.h> <random>)
  set_property(SOURCE tests/support/emulator.cpp PROPERTY COMPILE_DEFINITIONS
               STROP_ARM_WORKER="${CMAKE_SOURCE_DIR}/build/aarch64/strop-worker")
  set_property(SOURCE tests/api/runtime_test.cpp PROPERTY COMPILE_DEFINITIONS
               STROP_STORED_FOLDER="${CMAKE_SOURCE_DIR}/tests/stored")

  # Against NVIDIA's own headers, which come with PyTorch.
  file(GLOB cuda_folders .venv/lib/python3*/site-packages/nvidia/cu13/include)
  find_path(CUDA_HEADERS nvrtc.h HINTS ${cuda_folders} /usr/local/cuda/include REQUIRED)
  add_library(cuda_stand_in MODULE tests/cuda/driver.cpp tests/cuda/nvrtc.cpp tests/cuda/threads.cpp)
  set_target_properties(cuda_stand_in PROPERTIES CXX_VISIBILITY_PRESET default)
  target_include_directories(cuda_stand_in PRIVATE src)
  target_include_directories(cuda_stand_in SYSTEM PRIVATE ${CUDA_HEADERS})
  target_link_libraries(cuda_stand_in PRIVATE strop_warnings ${CMAKE_DL_LIBS})
  foreach(header builtins.h services.h)  # its kernels include them
    configure_file(tests/cuda/${header} ${header} COPYONLY)
  endforeach()
  add_dependencies(strop_tests cuda_stand_in)

  enable_language(C)
  add_executable(run_model examples/native/run_model.c)
  target_link_libraries(run_model PRIVATE strop_warnings strop_runtime)
  add_executable(generate examples/native/generate.c)
  target_link_libraries(generate PRIVATE strop_warnings strop_runtime)
  add_executable(build_model examples/native/build_model.cpp)
  target_link_libraries(build_model PRIVATE strop_warnings strop_compiler)

  # Against the library in ONNX Runtime's wheel, which lacks a link by the name that programs look for.
  file(GLOB onnxruntime_library .venv/lib/python3*/site-packages/onnxruntime/capi/libonnxruntime.so.1.*)
  if(ONNXRUNTIME_HEADERS AND onnxruntime_library)
    file(CREATE_LINK ${onnxruntime_library} ${CMAKE_BINARY_DIR}/libonnxruntime.so.1 SYMBOLIC)
    add_executable(onnxruntime_provider examples/native/onnxruntime_provider.cpp)
    target_include_directories(onnxruntime_provider SYSTEM PRIVATE ${ONNXRUNTIME_HEADERS})
    target_link_libraries(onnxruntime_provider PRIVATE strop_warnings ${CMAKE_BINARY_DIR}/libonnxruntime.so.1)
    add_dependencies(strop_tests onnxruntime_provider)
  endif()

  add_executable(matmul_peak benchmarks/matmul_peak.cpp)
  target_link_libraries(matmul_peak PRIVATE strop_with_helpers)
  add_library(hide_avx512 MODULE benchmarks/hide_avx512.cpp)

  # Without libFuzzer they only give clang-tidy its commands.
  foreach(format artifact graph onnx protocol records)
    add_executable(${format}_fuzzer EXCLUDE_FROM_ALL tests/fuzz/${format}_fuzzer.cpp)
    if(format MATCHES "artifact|protocol")
      target_link_libraries(${format}_fuzzer PRIVATE strop_running)
      target_compile_definitions(${format}_fuzzer PRIVATE FMT_HEADER_ONLY)
    else()
      target_link_libraries(${format}_fuzzer PRIVATE strop)
    endif()
    target_link_options(${format}_fuzzer PRIVATE -fsanitize=fuzzer)
  endforeach()
endif()
