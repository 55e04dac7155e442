#pragma once

#include <cstddef>
#include <cstdint>

#include "base/library.h"

// The part of CUDA's driver API that strop uses, declared here so that building needs no toolkit. A handle is
// a void*, and so is a device's address.

namespace strop::cuda {

using Status = int;
constexpr Status success = 0;
constexpr Status out_of_memory = 2;

enum Attribute : uint8_t {
  threads_of_a_block = 1,
  shared_bytes_of_a_block = 8,
  multiprocessors = 16,
  major_capability = 75,
  minor_capability = 76,
};
constexpr int threads_of_a_function = 0;
constexpr unsigned non_blocking = 1;
constexpr int relaxed_capture = 2;

struct Driver {
  /// Loads and starts it on the first call.
  static const Driver& get();

  /// Throws an Error that names the status, and what was being done.
  void check(Status status, const char* activity) const;

  Status (*init)(unsigned flags);
  Status (*error_name)(Status status, const char** name);
  Status (*error_string)(Status status, const char** text);
  Status (*device_count)(int* count);
  Status (*device)(int* device, int number);
  Status (*device_name)(char* name, int length, int device);
  Status (*device_attribute)(int* value, int attribute, int device);
  Status (*retain_primary_context)(void** context, int device);
  Status (*push_context)(void* context);
  Status (*pop_context)(void** context);
  Status (*synchronize_context)();

  Status (*allocate)(void** address, size_t bytes);
  Status (*free)(void* address);
  Status (*allocate_host)(void** address, size_t bytes, unsigned flags);
  Status (*free_host)(void* address);
  Status (*copy_to_device)(void* to, const void* from, size_t bytes, void* stream);
  Status (*copy_to_host)(void* to, const void* from, size_t bytes, void* stream);
  Status (*copy_within)(void* to, const void* from, size_t bytes, void* stream);
  Status (*set_bytes)(void* to, unsigned char value, size_t count, void* stream);
  Status (*set_words)(void* to, unsigned value, size_t count, void* stream);

  Status (*load_module)(void** module, const void* image);
  Status (*unload_module)(void* module);
  Status (*module_function)(void** function, void* module, const char* name);
  Status (*function_attribute)(int* value, int attribute, void* function);
  Status (*launch)(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream, void** arguments,
                   void** extra);

  Status (*create_stream)(void** stream, unsigned flags);
  Status (*destroy_stream)(void* stream);
  Status (*synchronize_stream)(void* stream);
  Status (*create_event)(void** event, unsigned flags);
  Status (*destroy_event)(void* event);
  Status (*record_event)(void* event, void* stream);
  Status (*elapsed_milliseconds)(float* milliseconds, void* first, void* second);

  Status (*begin_capture)(void* stream, int mode);
  Status (*end_capture)(void* stream, void** graph);
  Status (*is_capturing)(void* stream, int* state);
  Status (*instantiate_graph)(void** executable, void* graph, uint64_t flags);
  Status (*destroy_graph)(void* graph);
  Status (*destroy_executable)(void* executable);
  Status (*launch_graph)(void* executable, void* stream);
};

}  // namespace strop::cuda
