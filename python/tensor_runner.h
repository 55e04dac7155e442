#pragma once

#include <nanobind/nanobind.h>

namespace strop {

/// Adds TensorRunner, the short way from PyTorch tensors into a program and back.
void bind_tensor_runner(nanobind::module_& module);

}  // namespace strop
