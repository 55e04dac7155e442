// Generators, as strop._generator needs them.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>

#include <cstring>

#include "arguments.h"
#include "artifact/package.h"
#include "driver/compile_flow.h"
#include "generation/generator.h"

namespace strop::generation {
namespace {

using namespace nb::literals;

/// From the four tensors of a Prompt, in order.
Prompt prompt_of(const Arguments& given) {
  const auto optional = [&](int number) {
    const Argument& argument = given.all.at(number);
    return argument.tensors.empty() ? std::nullopt : std::optional(argument.tensors[0]);
  };
  return {given.all.at(0).tensors[0], optional(1), optional(2), optional(3)};
}

void deliver(const Held& result, const Caller& caller) {
  std::memcpy(caller.allocate(0, Form::tensor, result.dtype, result.shape), result.data, result.bytes());
}

void generate(Generator& generator, const nb::list& prompt, const std::vector<Setting>& settings,
              const nb::object& on_tokens, const nb::callable& allocate, bool openmp) {
  const Arguments given(prompt);
  const Caller caller = caller_of(allocate, nb::none(), openmp);
  Streamer streamer;
  if (!on_tokens.is_none()) {
    streamer = [&](std::span<const int64_t> tokens) {
      const WithGil gil;
      call(on_tokens, as_list(tokens));
      return true;
    };
  }
  const WithoutGil released;
  deliver(generator.generate(prompt_of(given), settings_of(settings), streamer, caller.team), caller);
}

void logits(Generator& generator, const nb::list& prompt, int64_t kept, const nb::callable& allocate,
            bool openmp) {
  const Arguments given(prompt);
  const Caller caller = caller_of(allocate, nb::none(), openmp);
  const WithoutGil released;
  deliver(generator.logits(prompt_of(given), kept, caller.team), caller);
}

void make_generator(Generator* place, const LanguageModel& model, CompiledFlow& step, CompiledFlow* encoder) {
  new (place) Generator({model, step.runner.get(), encoder != nullptr ? encoder->runner.get() : nullptr});
}

void add_generator(Package& package, const Interface& interface, const LanguageModel& model,
                   const std::vector<const CompiledFlow*>& flows, const std::string& explanation) {
  package.add_build(interface, flows.at(0)->target.instructions(), flows[0]->target.threads, explanation);
  package.set_language_model(model);
  for (const CompiledFlow* flow : flows) package.add_variant({}, flow->runner->flow(), flow->programs());
}

void bind(nb::module_& module) {
  module.attr("PAGE_TOKENS") = page_tokens;
  nb::class_<Setting>(module, "Setting")
      .def(nb::init<std::string, std::vector<double>>())
      .def_ro("name", &Setting::name)
      .def_ro("values", &Setting::values);
  nb::class_<TokenLimits>(module, "TokenLimits").def(nb::init<int64_t, int64_t>());
  nb::class_<CacheShape>(module, "CacheShape")
      .def("__init__",
           [](CacheShape* place, std::string_view dtype, int64_t heads, int64_t rows, int64_t columns) {
             new (place) CacheShape{dtype_named(dtype).value_or(DType::boolean), heads, rows, columns};
           });
  nb::class_<LanguageModel>(module, "LanguageModel")
      .def(nb::init<TokenLimits, std::optional<TokenLimits>, std::vector<CacheShape>, std::vector<Setting>,
                    std::string>(),
           "decoder"_a, "encoder"_a.none(), "caches"_a, "settings"_a, "notes"_a)
      .def_prop_ro("has_encoder", [](const LanguageModel& model) { return model.encoder.has_value(); })
      .def_ro("settings", &LanguageModel::settings, nb::rv_policy::copy)
      .def_prop_ro("positions", [](const LanguageModel& model) { return model.decoder.positions; })
      .def_prop_ro("takes_tokens",
                   [](const LanguageModel& model) { return !model.encoder || model.encoder->vocabulary > 0; })
      .def_ro("notes", &LanguageModel::notes);
  nb::class_<Generator>(module, "Generator")
      .def("__init__", &make_generator, "model"_a, "step"_a, "encoder"_a.none(), nb::keep_alive<1, 3>(),
           nb::keep_alive<1, 4>())
      .def_prop_ro("model", &Generator::model)
      .def("generate", &generate, "prompt"_a, "settings"_a, "on_tokens"_a.none(), "allocate"_a, "openmp"_a)
      .def("logits", &logits)
      .def("new_session", &Generator::new_session, nb::keep_alive<0, 1>())
      .def("reset", &Generator::reset, Unlocked());
  module.def("generation_settings", &setting_names);
  module.def("add_generator", &add_generator);
}

}  // namespace
}  // namespace strop::generation

void strop::bind_generation(nb::module_& module) { generation::bind(module); }
