#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/library.h"

// The part of CUDA's driver API that strop uses, declared here so that building needs no toolkit. A handle is
// a void*, and so is a device's address.

namespace strop::cuda {

using Status = int;
constexpr Status success = 0;
constexpr Status out_of_memory = 2;
constexpr Status device_unavailable = 46;
/// Those after which the process can no longer use CUDA: a bad address or instruction, a time-out, bad
/// memory.
inline constexpr std::array sticky_errors{214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721};

enum Attribute : uint8_t {
  threads_of_a_block = 1,
  multiprocessors = 16,
  compute_mode = 20,
  major_capability = 75,
  minor_capability = 76,
  shared_bytes_of_a_block = 97,
};
constexpr int threads_of_a_function = 0;
constexpr int shared_bytes_of_a_function = 8;
constexpr int exclusive_process = 3;
constexpr unsigned non_blocking = 1;
constexpr int relaxed_capture = 2;

/// Lets a kernel start before the one before it on the stream has ended.
struct MayOverlap {
  int id = 6;
  alignas(8) std::array<int, 16> value{1};
};
/// Earlier drivers cannot put that in a graph.
constexpr int first_version_to_overlap = 12030;

struct Launch {
  std::array<unsigned, 3> blocks;
  std::array<unsigned, 3> threads;
  unsigned shared_bytes;
  void* stream;
  const MayOverlap* attributes;
  unsigned attribute_count;
};

struct Driver {
  /// Loads and starts it on the first call.
  static const Driver& get();

  /// Throws an Error that names the status, and what was being done.
  void check(Status status, const char* activity) const;

  Status (*init)(unsigned flags);
  Status (*version)(int* version);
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
  Status (*set_function_attribute)(void* function, int attribute, int value);
  Status (*launch)(const Launch* launch, void* function, void** arguments, void** extra);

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
