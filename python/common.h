#pragma once

#include <bit>
#include <span>
#include <string>
#include <string_view>

#include "gil.h"
#include "runtime/threads.h"

namespace strop {

inline void* pointer_at(uintptr_t address) { return std::bit_cast<void*>(address); }
inline Team team_of(bool openmp) { return openmp ? Team::openmp : Team::own; }

/// Names in a model are any bytes, and a message that holds them must still reach Python.
inline nb::object decoded(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

inline nb::list all_decoded(std::span<const std::string> texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(decoded(text));
  return list;
}

/// Paths cross as bytes, since they need not be UTF-8.
inline std::string bytes_in(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

inline nb::bytes as_bytes(std::string_view text) { return nb::bytes(text.data(), text.size()); }

inline nb::list as_list(std::span<const int64_t> shape) {
  nb::list sizes;
  for (const int64_t size : shape) sizes.append(size);
  return sizes;
}

void bind_aliases(nb::module_& module);
void bind_artifacts(nb::module_& module);
void bind_flows(nb::module_& module);
void bind_generation(nb::module_& module);
void bind_runners(nb::module_& module);
void bind_calibration(nb::module_& module);
void bind_tensor_runner(nb::module_& module);
void bind_onnx(nb::module_& module);
void bind_profiling(nb::module_& module);
void bind_tuning(nb::module_& module);

}  // namespace strop
