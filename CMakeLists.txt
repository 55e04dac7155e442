cmake_minimum_required(VERSION 3.25)
project(strop LANGUAGES CXX)

option(STROP_TESTS "Build the C++ tests, and treat warnings as errors" OFF)
option(STROP_FUZZ "Build the fuzzer, which needs Clang" OFF)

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

add_library(strop_warnings INTERFACE)
target_compile_options(strop_warnings INTERFACE -Wall -Wextra $<$<BOOL:${STROP_TESTS}>:-Werror>)

# LLVM, alone in a library that exports only strop_* and is loaded on first use.
add_library(strop_llvm MODULE src/codegen/llvm_bridge.cpp)
target_include_directories(strop_llvm PRIVATE src)
target_include_directories(strop_llvm SYSTEM PRIVATE ${LLVM_INCLUDE_DIR})
target_link_libraries(strop_llvm PRIVATE strop_warnings ${LLVM_LIBRARIES})
target_link_options(strop_llvm PRIVATE -s -Wl,--gc-sections -Wl,--as-needed -Wl,--no-undefined
                    -Wl,--version-script=${CMAKE_SOURCE_DIR}/cmake/llvm_bridge.map)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER sources EXCLUDE REGEX "llvm_bridge|worker/main")
add_library(strop STATIC ${sources})
target_include_directories(strop PUBLIC src)
target_link_libraries(strop PUBLIC strop_warnings ${FMT_LIBRARY} ${SQLITE_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})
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
  if(STROP_TESTS)
    set(symbols NOSTRIP)  # for debuggers and profilers
  endif()
  nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${symbols} python/bindings.cpp python/onnx_session.cpp
                      python/profiling.cpp python/tensor_runner.cpp python/tuning.cpp)
  target_link_libraries(_core PRIVATE strop_with_helpers)
  set_source_files_properties(python/tensor_runner.cpp PROPERTIES COMPILE_OPTIONS -O2)
  install(TARGETS _core strop_llvm strop-worker LIBRARY DESTINATION strop RUNTIME DESTINATION strop)
endif()

if(STROP_TESTS)
  find_package(GTest REQUIRED)
  file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/*.cpp)
  add_executable(strop_tests ${test_sources})
  target_include_directories(strop_tests PRIVATE tests)
  target_link_libraries(strop_tests PRIVATE strop_with_helpers GTest::gmock GTest::gtest_main)

  add_executable(matmul_peak benchmarks/matmul_peak.cpp)
  target_link_libraries(matmul_peak PRIVATE strop_with_helpers)
  add_library(hide_avx512 MODULE benchmarks/hide_avx512.cpp)
endif()

if(STROP_FUZZ)
  file(GLOB_RECURSE fuzzed CONFIGURE_DEPENDS src/base/*.cpp src/sym/*.cpp src/ir/*.cpp src/ops/*.cpp src/import/onnx/*.cpp)
  add_executable(onnx_fuzzer tests/fuzz/onnx_fuzzer.cpp ${fuzzed} src/passes/cut_segments.cpp src/runtime/formula.cpp
                 src/runtime/functions.cpp src/runtime/signature.cpp src/runtime/special.cpp)
  set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
  target_include_directories(onnx_fuzzer PRIVATE src)
  target_compile_definitions(onnx_fuzzer PRIVATE _GLIBCXX_ASSERTIONS)
  target_compile_options(onnx_fuzzer PRIVATE -gline-tables-only ${sanitizers})
  target_link_options(onnx_fuzzer PRIVATE ${sanitizers})
  target_link_libraries(onnx_fuzzer PRIVATE ${FMT_LIBRARY})
endif()
