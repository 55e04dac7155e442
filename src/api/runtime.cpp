// The C interface of libstrop_runtime.

#include <strop/runtime.h>

#include <cmath>
#include <cstring>
#include <map>

#include "api/dlpack.h"
#include "artifact/artifact.h"
#include "base/escaping.h"
#include "base/numbers.h"
#include "base/version.h"

namespace {

using namespace strop;
using namespace strop::generation;

/// What the StropPorts of some terminals point to.
class Ports {
 public:
  explicit Ports(const std::vector<Terminal>& terminals) {
    for (const Terminal& terminal : terminals) {
      require<Unsupported>(terminal.form == Form::tensor, "'{}' is a sequence, which C cannot pass",
                           terminal.name);
      std::vector<const char*>& names = names_.emplace_back();
      for (const std::string& name : terminal.size_names) names.push_back(name.c_str());
      const std::optional<std::vector<int64_t>>& shape = terminal.shape;
      const int rank = shape ? length(*shape) : -1;
      const int64_t* sizes = shape ? shape->data() : nullptr;
      ports_.push_back({terminal.name.c_str(), dlpack_type(terminal.dtype), rank, sizes, names.data(),
                        terminal.is_optional ? 1 : 0});
    }
  }

  int count() const { return length(ports_); }
  const StropPort* at(int index) const { return index >= 0 && index < count() ? &ports_[index] : nullptr; }

 private:
  std::deque<std::vector<const char*>> names_;
  std::vector<StropPort> ports_;
};

thread_local std::array<char, 2048> last_error{};  // so that reporting needs no memory

/// Turns what `body` throws into a status and this thread's last error.
template <class Body>
StropStatus guarded(Body body) {
  const auto failed = [](StropStatus status, const char* message) {
    try {
      last_error.at(for_terminal(message).copy(last_error.data(), last_error.size() - 1)) = '\0';
    } catch (const std::bad_alloc&) {
      std::snprintf(last_error.data(), last_error.size(), "out of memory");
    }
    return status;
  };
  try {
    body();
    return STROP_OK;
  } catch (const InputError& error) {
    return failed(STROP_INPUT_ERROR, error.what());
  } catch (const Unsupported& error) {
    return failed(STROP_UNSUPPORTED, error.what());
  } catch (const OutOfMemory& error) {
    return failed(STROP_OUT_OF_MEMORY, error.what());
  } catch (const std::bad_alloc&) {
    return failed(STROP_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return failed(STROP_ERROR, error.what());
  }
}

std::vector<OwnedTensor> run(Artifact& artifact, State& state, std::span<const DLTensor* const> inputs) {
  const Interface& interface = artifact.description().interface;
  std::vector<Held> tensors(inputs.size());
  std::vector<TensorView> views(inputs.size());
  std::vector<Argument> arguments(interface.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == nullptr) continue;
    try {
      tensors[i] = row_major(*inputs[i]);
    } catch (const InputError& error) {
      fail<InputError>("input '{}': {}", interface.inputs[i].name, error.what());
    }
    views[i] = tensors[i].view();
    arguments[i] = {Form::tensor, {&views[i], 1}};
  }
  std::vector<OwnedTensor> outputs(interface.outputs.size());
  const auto allocate = [&](int output, Form /*form*/, DType dtype, std::span<const int64_t> shape) {
    outputs[output] = new_tensor(dtype, shape);
    return outputs[output]->dl_tensor.data;
  };
  artifact.run(arguments, {allocate}, state);
  return outputs;
}

Settings settings_for(const LanguageModel& model, const StropRequest& request) {
  require<InputError>(
      request.setting_count == 0 || (request.setting_count > 0 && request.settings != nullptr),
      "the request lacks its {} settings", request.setting_count);
  std::map<std::string, std::vector<double>> given;
  for (const auto& [name, value] : std::span(request.settings, request.setting_count)) {
    if (name == nullptr) throw InputError("a setting has no name");
    std::vector<double>& values = given[name];
    if (!std::isnan(value)) values.push_back(value);
  }
  std::vector<Setting> all = model.settings;
  for (const auto& [name, values] : given) all.push_back({name, values});
  return settings_of(all);
}

OwnedTensor generate(Generator& generator, const StropRequest& request) {
  std::deque<Held> tensors;
  const auto view_of = [&](const DLTensor* tensor) {
    return tensor != nullptr ? std::optional(tensors.emplace_back(row_major(*tensor)).view()) : std::nullopt;
  };
  const Prompt prompt{tensors.emplace_back(row_major(*request.inputs)).view(),
                      view_of(request.attention_mask), view_of(request.decoder_input_ids)};
  Streamer streamer;
  if (request.on_tokens != nullptr) {
    streamer = [&](std::span<const int64_t> tokens) {
      return request.on_tokens(tokens.data(), length(tokens), request.context) == 0;
    };
  }
  const Held result =
      generator.generate(prompt, settings_for(generator.model(), request), streamer, Team::own);
  OwnedTensor sequences = new_tensor(result.dtype, result.shape);
  std::memcpy(sequences->dl_tensor.data, result.data, result.bytes());
  return sequences;
}

}  // namespace

struct StropModel {
  std::shared_ptr<Artifact> artifact;
  State state{};
  std::unique_ptr<Generator> generator = artifact->new_generator();
  Ports inputs{artifact->description().interface.inputs};
  Ports outputs{artifact->description().interface.outputs};
};

const char* strop_version() { return version(); }
const char* strop_last_error() { return last_error.data(); }

StropStatus strop_load(const char* path, int threads, StropModel** model) {
  return guarded([&] {
    if (model != nullptr) *model = nullptr;
    if (path == nullptr || model == nullptr)
      throw InputError("strop_load needs a path, and a place for the model");
    *model = new StropModel{Artifact::open(path, threads)};
  });
}

StropStatus strop_new_session(const StropModel* model, StropModel** session) {
  return guarded([&] {
    if (session != nullptr) *session = nullptr;
    if (model == nullptr || session == nullptr)
      throw InputError("strop_new_session needs a model, and a place for the session");
    *session = new StropModel{model->artifact};
  });
}

void strop_reset(StropModel* model) {
  if (model == nullptr) return;
  model->state.reset();
  if (model->generator) model->generator->reset();
}

void strop_unload(StropModel* model) { delete model; }

const char* strop_target(const StropModel* model) {
  return model != nullptr ? model->artifact->description().target.c_str() : "";
}
int strop_input_count(const StropModel* model) { return model != nullptr ? model->inputs.count() : 0; }
int strop_output_count(const StropModel* model) { return model != nullptr ? model->outputs.count() : 0; }

const StropPort* strop_input(const StropModel* model, int index) {
  return model != nullptr ? model->inputs.at(index) : nullptr;
}

const StropPort* strop_output(const StropModel* model, int index) {
  return model != nullptr ? model->outputs.at(index) : nullptr;
}

StropStatus strop_run(StropModel* model, const DLTensor* const* inputs, int input_count,
                      DLManagedTensor** outputs, int output_count) {
  return guarded([&] {
    if (outputs != nullptr) std::fill_n(outputs, std::max(output_count, 0), nullptr);
    if (model == nullptr || outputs == nullptr || (inputs == nullptr && input_count != 0))
      throw InputError("strop_run needs a model, its inputs, and places for its outputs");
    require<InputError>(input_count >= 0 && input_count <= model->inputs.count(),
                        "the model takes {} inputs, but got {}", model->inputs.count(), input_count);
    require<InputError>(output_count == model->outputs.count(),
                        "the model gives {} outputs, but got places for {}", model->outputs.count(),
                        output_count);
    for (OwnedTensor& result :
         run(*model->artifact, model->state, {inputs, static_cast<size_t>(input_count)}))
      *outputs++ = result.release();
  });
}

StropStatus strop_generate(StropModel* model, const StropRequest* request, DLManagedTensor** sequences) {
  return guarded([&] {
    if (sequences != nullptr) *sequences = nullptr;
    if (model == nullptr || request == nullptr || request->inputs == nullptr || sequences == nullptr)
      throw InputError("strop_generate needs a model, a request with inputs, and a place for the sequences");
    if (!model->generator) throw Unsupported("the model is no generator: call strop_run");
    *sequences = generate(*model->generator, *request).release();
  });
}
