# Copy this folder anywhere, and build it against an installed strop:
#   cmake -S . -B build -D CMAKE_PREFIX_PATH=PREFIX && cmake --build build

cmake_minimum_required(VERSION 3.16)
project(strop_examples LANGUAGES C CXX)

find_package(strop REQUIRED COMPONENTS runtime OPTIONAL_COMPONENTS compiler)

foreach(program run_model generate)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} PRIVATE strop::runtime)
endforeach()

if(strop_compiler_FOUND)
  add_executable(build_model build_model.cpp)
  target_link_libraries(build_model PRIVATE strop::compiler)
endif()
