#pragma once

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <deque>

#include "base/numbers.h"
#include "common.h"
#include "runtime/flow_runner.h"

// A flow's call, from Python.

namespace strop {

/// From a list with, for each input, None, one (address, shape, type), or a list of those. A fourth item
/// marks a tensor as donated.
class Arguments {
 public:
  explicit Arguments(const nb::list& given) {
    for (const nb::handle item : given) {
      std::vector<TensorView>& tensors = tensors_.emplace_back();
      const bool is_sequence = nb::isinstance<nb::list>(item);
      if (is_sequence) {
        for (const nb::handle element : item) tensors.push_back(view_of(element));
      } else if (!item.is_none()) {
        tensors.push_back(view_of(item));
      }
      const Form form = is_sequence ? Form::sequence : (item.is_none() ? Form::nothing : Form::tensor);
      all.push_back({form, tensors, form == Form::tensor && nb::len(item) > 3});
    }
  }

  std::vector<Argument> all;

 private:
  TensorView view_of(nb::handle tensor) {
    return {pointer_at(nb::cast<uintptr_t>(tensor[0])),
            dtype_named(nb::cast<std::string_view>(tensor[2])).value_or(DType::boolean),
            shapes_.emplace_back(nb::cast<std::vector<int64_t>>(tensor[1]))};
  }

  std::deque<std::vector<TensorView>> tensors_;
  std::deque<std::vector<int64_t>> shapes_;
};

/// From a list of such lists.
class Calls {
 public:
  explicit Calls(const nb::list& given) {
    for (const nb::handle call : given) all.push_back(arguments_.emplace_back(nb::cast<nb::list>(call)).all);
  }

  std::vector<std::vector<Argument>> all;

 private:
  std::deque<Arguments> arguments_;
};

inline Caller caller_of(const nb::callable& allocate, const nb::object& poll, bool openmp) {
  const auto allocate_output = [&allocate](int output, Form form, DType dtype,
                                           std::span<const int64_t> shape) {
    const WithGil gil;
    return pointer_at(
        nb::cast<uintptr_t>(call(allocate, output, form == Form::sequence, name_of(dtype), as_list(shape))));
  };
  Caller caller{allocate_output, team_of(openmp), {}};
  if (!poll.is_none()) caller.poll = callback_to(poll);
  return caller;
}

/// The numbers of the outputs that are sequences, which may be empty.
inline std::vector<int> sequences_among(const std::vector<Form>& forms) {
  std::vector<int> sequences;
  for (int i = 0; i < length(forms); ++i) {
    if (forms[i] == Form::sequence) sequences.push_back(i);
  }
  return sequences;
}

}  // namespace strop
