#pragma once

#include <string>

#include "runtime/abi.h"
#include "runtime/memory.h"

namespace strop {

/// One kernel's object code, which is also in executable memory unless it is for another architecture or a
/// GPU.
class LoadedCode {
 public:
  /// `object` is a relocatable ELF file with one function, which calls only those of `functions()`.
  explicit LoadedCode(std::string object);

  const std::string& object() const { return object_; }
  /// Null if it is not for this architecture.
  KernelFunction function() const { return function_; }
  size_t function_bytes() const { return function_bytes_; }

 private:
  std::string object_;
  Pages pages_;
  KernelFunction function_ = nullptr;
  size_t function_bytes_ = 0;
};

}  // namespace strop
