#include "artifact/state.h"

#include <cstring>

#include "base/numbers.h"

namespace strop {

void State::reset() {
  const std::lock_guard lock(mutex_.get());
  is_reset_ = true;
}

void State::run(FlowRunner& runner, std::span<const StoredBuffer> buffers, std::string_view data,
                std::span<const Argument> arguments, const Caller& caller) {
  const std::lock_guard lock(mutex_.get());
  while (tensors_.size() < buffers.size())
    tensors_.push_back(make_held(buffers[tensors_.size()].dtype, buffers[tensors_.size()].shape));
  if (is_reset_) {
    while_unchanged(runner.files, [&] {
      for (size_t i = 0; i < buffers.size(); ++i)
        std::memcpy(tensors_[i].data, data.data() + buffers[i].offset, tensors_[i].bytes());
    });
    is_reset_ = false;
  }

  std::vector<Argument> all(arguments.begin(), arguments.end());
  std::vector<TensorView> views;
  views.reserve(tensors_.size());
  for (const Held& tensor : tensors_)
    all.push_back({Form::tensor, {&views.emplace_back(tensor.view()), 1}, true});
  const int first = length(runner.flow().outputs) - length(tensors_);
  Caller own = caller;
  own.allocate = [&](int output, Form form, DType dtype, std::span<const int64_t> shape) {
    if (output < first) return caller.allocate(output, form, dtype, shape);
    const Held& tensor = tensors_[output - first];
    require(dtype == tensor.dtype && std::ranges::equal(shape, tensor.shape),
            "buffer '{}' would change its shape or type", buffers[output - first].name);
    return tensor.data;
  };
  runner.run(all, own);
}

}  // namespace strop
