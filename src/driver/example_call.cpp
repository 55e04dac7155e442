#include "driver/example_call.h"

#include "worker/values.h"

namespace strop {

ExampleCall::ExampleCall(const Interface& interface) {
  for (const Terminal& input : interface.inputs) {
    if (input.is_optional) {
      arguments.emplace_back();
      continue;
    }
    require<InputError>(input.shape.has_value(), "input '{}' declares no shape, so tuning needs one",
                        input.name);
    const Held& tensor = tensors_.emplace_back(heap_.make(input.dtype, input.typical_shape));
    const int64_t elements = tensor.bytes() / size_of(input.dtype);
    worker::fill_synthetic(static_cast<std::byte*>(tensor.data),
                           {.dtype = input.dtype, .elements = elements, .axes = {{elements, 1}}},
                           arguments.size(), input.index_limit ? 0 : 1);
    arguments.push_back({input.form, {&views_.emplace_back(tensor.view()), 1}});
  }
}

}  // namespace strop
