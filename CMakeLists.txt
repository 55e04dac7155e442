cmake_minimum_required(VERSION 3.25)
project(strop LANGUAGES CXX)

option(STROP_TESTS "Build the C++ tests, and treat warnings as errors" OFF)
set(STROP_SANITIZE "" CACHE STRING "Clang's sanitizers: address (with UBSan and the fuzzers) or thread")
set(STROP_PORTABLE "" CACHE PATH "A conda environment whose LLVM and C++ library make a wheel for an old glibc")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The time goes to generated code, so the compiler itself is built for a short edit-to-test cycle.
set(CMAKE_CXX_FLAGS_RELEASE "-O1")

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

# Makes a library that is safe to load into any process, and to exit from at any time.
function(strop_seal target)
  target_sources(${target} PRIVATE src/base/no_exit_destructors.cpp)
  target_link_options(${target} PRIVATE -Wl,--wrap=__cxa_atexit -Wl,--gc-sections -Wl,--as-needed
                      -Wl,--version-script=${CMAKE_SOURCE_DIR}/cmake/exports.map)
endfunction()

# LLVM, alone in a library that exports only strop_* and is loaded on first use.
add_library(strop_llvm MODULE src/codegen/llvm_bridge.cpp)
target_include_directories(strop_llvm PRIVATE src)
target_include_directories(strop_llvm SYSTEM PRIVATE ${LLVM_INCLUDE_DIR})
target_link_libraries(strop_llvm PRIVATE strop_warnings ${LLVM_LIBRARIES} Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(strop_llvm PRIVATE -s -Wl,--no-undefined)
strop_seal(strop_llvm)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER sources EXCLUDE REGEX "llvm_bridge|no_exit_destructors|worker/main")
add_library(strop STATIC ${sources})
target_include_directories(strop PUBLIC src)
target_link_libraries(strop PUBLIC strop_warnings ${FMT_LIBRARY} ${SQLITE_LIBRARY} ${GCC_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(strop PUBLIC ${instrumented})
target_link_options(strop PUBLIC ${sanitizers})
list(FILTER sources INCLUDE REGEX "src/(runtime/|worker/values)")
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O2)  # they are part of every call or trial

# It takes only the runtime out of the library.
add_executable(strop-worker src/worker/main.cpp)
target_link_libraries(strop-worker PRIVATE strop)
target_link_options(strop-worker PRIVATE -Wl,--as-needed)

add_library(strop_with_helpers INTERFACE)
target_link_libraries(strop_with_helpers INTERFACE strop)
add_dependencies(strop_with_helpers strop_llvm strop-worker)

if(SKBUILD)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(nanobind CONFIG REQUIRED)
  if(STROP_TESTS OR STROP_SANITIZE)
    set(symbols NOSTRIP)  # for debuggers and profilers
  endif()
  nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${symbols} python/bindings.cpp python/calibration.cpp
                      python/onnx_session.cpp python/profiling.cpp python/tensor_runner.cpp python/tuning.cpp)
  target_link_libraries(_core PRIVATE strop_with_helpers)
  strop_seal(_core)
  set_property(SOURCE python/bindings.cpp PROPERTY COMPILE_DEFINITIONS "STROP_VERSION=\"${SKBUILD_PROJECT_VERSION_FULL}\""
    "STROP_BUILT_WITH=\"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}, LLVM ${LLVM_VERSION}\"")
  set_source_files_properties(python/tensor_runner.cpp PROPERTIES COMPILE_OPTIONS -O2)
  install(TARGETS _core strop_llvm strop-worker LIBRARY DESTINATION strop RUNTIME DESTINATION strop)
  include(cmake/notices.cmake)
endif()

if(STROP_TESTS)
  find_package(GTest REQUIRED)
  file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/*.cpp)
  list(FILTER test_sources EXCLUDE REGEX "tests/fuzz/")
  add_executable(strop_tests ${test_sources})
  target_include_directories(strop_tests PRIVATE tests)
  target_link_libraries(strop_tests PRIVATE strop_with_helpers GTest::gmock GTest::gtest_main)

  add_executable(matmul_peak benchmarks/matmul_peak.cpp)
  target_link_libraries(matmul_peak PRIVATE strop_with_helpers)
  add_library(hide_avx512 MODULE benchmarks/hide_avx512.cpp)

  # Without libFuzzer they only give clang-tidy its commands.
  foreach(format graph onnx records)
    add_executable(${format}_fuzzer EXCLUDE_FROM_ALL tests/fuzz/${format}_fuzzer.cpp)
    target_link_libraries(${format}_fuzzer PRIVATE strop)
    target_link_options(${format}_fuzzer PRIVATE -fsanitize=fuzzer)
  endforeach()
endif()
