#pragma once

#include <span>
#include <string>

#include "base/digest.h"
#include "base/dtype.h"
#include "base/error.h"
#include "runtime/formula.h"

namespace strop {

/// An input or output: dense, with its axes in memory in `order`, outermost first.
struct Port {
  std::string name;
  DType dtype = DType::float32;
  std::vector<Formula> shape;
  std::vector<int> order;
  std::string shape_text;  ///< with the sizes' names: "[batch, 3, 224, 224]"
};

/// A symbolic size, and the values that it may have.
struct SizeRange {
  std::string name;
  int64_t min = 1;
  int64_t max = 1;
};

/// What the sizes must satisfy for the model's shapes to fit together: `margin` is not negative.
struct SizeCheck {
  Formula margin;
  std::string message;
  std::optional<Digest> assumption{};  ///< if it is the compiler's guess, and not the model's need
};

/// The call is valid, but needs a program that was compiled without this assumption.
struct WrongAssumption : Error {
  WrongAssumption(const std::string& message, Digest which) : Error(message), assumption(which) {}
  Digest assumption;
};

/// What a call must bring.
struct Signature {
  std::vector<SizeRange> sizes;
  std::vector<SizeCheck> checks;
  std::vector<Port> inputs;
};

/// A caller's tensor, dense in its port's order.
struct TensorView {
  const void* data = nullptr;
  DType dtype = DType::float32;
  std::span<const int64_t> shape;
};

/// A dense tensor's size. Throws an InputError if it could not be addressed.
int64_t bytes_of(DType dtype, std::span<const int64_t> shape);

/// Reads the symbolic sizes off `inputs`, and throws an InputError if the inputs do not suit the signature.
void bind_sizes(const Signature& signature, std::span<const TensorView> inputs, std::span<int64_t> sizes);

/// Throws an InputError or a WrongAssumption unless the check holds.
void apply_check(const Signature& signature, const SizeCheck& check, std::span<const int64_t> sizes);

}  // namespace strop
