#pragma once

#include <set>
#include <string>

#include "base/target.h"
#include "device/gpu_code.h"
#include "lower/loop_ir.h"

namespace strop {

/// What CUDA C and OpenCL C spell differently. A kernel's body is the same in both, since it calls helpers
/// that each defines in its own way.
class Dialect {
 public:
  explicit Dialect(Gpu gpu) : gpu_(std::move(gpu)) {}

  const Gpu& gpu() const { return gpu_; }

  std::string type(Element element);
  /// With its address space, if the dialect has them.
  std::string pointer_to(const std::string& type, Element pointer) const;

  /// These return the name to call, and note that it is needed. They throw an Unsupported if there is none.
  std::string helper(const std::string& name);
  std::string maths(std::string_view function, Element element);
  std::string tensor_product(Element element);
  std::string await_batches(int64_t left);

  /// All that comes before the kernel's body: its helpers, and its signature.
  std::string opening(const GpuHeader& header, const std::vector<std::string>& pointers,
                      const std::vector<std::string>& integers) const;

 private:
  Gpu gpu_;
  std::set<std::string> definitions_;
  bool has_doubles_ = false;
};

}  // namespace strop
