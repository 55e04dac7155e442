#pragma once

#include "import/aten/table.h"

// Operators that take or give complex numbers.

namespace strop::aten {

/// One use of such an operator. Its types are those of the parts.
struct ComplexCall {
  Call real;       ///< with the real part of each complex argument
  Call imaginary;  ///< with the imaginary part of each, and zeros for the real tensors in a list of them
  std::set<std::string, std::less<>> complex;  ///< the names of those, unless they are known to be real
  bool has_complex_result = false;

  /// A tensor or a number, in the type of the result's parts.
  ops::Complex operand(std::string_view name) const;
};

/// Throws Unsupported for an operator that it lacks. `of_reals` is the operator's usual translation, or null.
std::vector<ops::Complex> translate_complex(std::string_view op, const ComplexCall& call,
                                            const Translation* of_reals);

/// Those that exist only for complex numbers.
std::vector<std::string> complex_operator_names();

/// Whether it only moves, repeats or picks the elements of its tensors.
bool only_moves_elements(std::string_view op);

}  // namespace strop::aten
