#pragma once

#include <string_view>

#include "runtime/abi.h"
#include "runtime/memory.h"

namespace strop {

/// One kernel in executable memory.
class LoadedCode {
 public:
  /// `object` is a relocatable x86-64 ELF file with one function and no outside references.
  explicit LoadedCode(std::string_view object);

  KernelFunction function() const { return function_; }
  size_t function_bytes() const { return function_bytes_; }

 private:
  Pages pages_;
  KernelFunction function_ = nullptr;
  size_t function_bytes_ = 0;
};

}  // namespace strop
