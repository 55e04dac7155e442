// Saving and loading, as strop._artifact needs them.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>

#include "arguments.h"
#include "artifact/artifact.h"
#include "artifact/package.h"
#include "driver/compile_flow.h"
#include "remote/remote_model.h"

namespace strop {
namespace {

using namespace nb::literals;

/// An artifact that runs here, or on a runner.
class Loaded {
 public:
  Loaded(const std::string& path, int threads, const std::shared_ptr<Runner>& runner) {
    if (!runner) {
      here_ = Artifact::open(path, threads);
      description = here_->description();
      return;
    }
    const auto file = std::make_shared<MappedFile>(path);
    within(path,
           [&] { send(read_artifact(*file).index, {{file->bytes()}, file, {file.get()}}, threads, runner); });
  }

  Loaded(const Package& package, const std::shared_ptr<Runner>& runner) {
    const auto image = std::make_shared<FileImage>(package.index(), package.data());
    send(package.index(), {image->parts(), image, package.files()}, 0, runner);
  }

  std::vector<int> run(const nb::list& inputs, const nb::callable& allocate, bool openmp) {
    const Arguments arguments(inputs);
    const Caller caller = caller_of(allocate, nb::none(), openmp);
    const WithoutGil released;
    return sequences_among(here_ ? here_->flow(here_->run(arguments.all, caller, *state_)).outputs
                                 : there().run(arguments.all, caller));
  }

  std::vector<double> time(const nb::list& inputs, double seconds) {
    const Arguments arguments(inputs);
    const WithoutGil released;
    return there().time(arguments.all, seconds);
  }

  /// The same model, with a state of its own.
  Loaded new_session() const {
    Loaded session = *this;
    session.state_ = std::make_shared<State>();
    return session;
  }

  void reset() { state_->reset(); }

  /// Null unless the model generates.
  std::unique_ptr<generation::Generator> new_generator() const {
    return here_ ? here_->new_generator() : nullptr;
  }

  Description description;

 private:
  void send(const Index& index, Payload payload, int threads, const std::shared_ptr<Runner>& runner) {
    require<Unsupported>(index.buffers.empty(),
                         "the model keeps a state, which a runner would lose with its worker");
    require<Unsupported>(!index.language_model,
                         "a generator keeps its cache in this process, so it takes no runner");
    description = describe(index, threads, runner->host());
    there_ = std::make_shared<RemoteModel>(runner, std::move(payload), worker::Install{.threads = threads});
  }

  const RemoteModel& there() const {
    require(there_ != nullptr, "the model has no runner");
    return *there_;
  }

  std::shared_ptr<Artifact> here_;
  std::shared_ptr<RemoteModel> there_;
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

void make_terminal(Terminal* place, const std::string& name, std::string_view dtype,
                   const std::vector<int64_t>& shape, const std::vector<std::string>& size_names,
                   const std::vector<int64_t>& typical_shape) {
  const std::optional<DType> known = dtype_named(dtype);
  if (!known) fail<Unsupported>("'{}' has type {}, which an artifact cannot hold", name, dtype);
  new (place) Terminal{name, *known, Form::tensor, false, shape, size_names, typical_shape};
}

/// `outer` does what Python does around `region`, and calls that if there is one. `buffers` are as a call's
/// inputs.
void add_aten(Package& package, const Interface& interface, const CompiledFlow& outer,
              const CompiledFlow* region, const std::vector<std::string>& names, const nb::list& buffers,
              const std::string& explanation) {
  Flow flow = outer.runner->flow();
  std::vector<const Program*> programs = outer.programs();
  if (region != nullptr) {
    flow = with_call_inlined(std::move(flow), region->runner->flow(), length(programs));
    std::ranges::copy(region->programs(), std::back_inserter(programs));
  }
  const Arguments given(buffers);
  std::vector<TensorView> values;
  for (const Argument& buffer : given.all) values.push_back(buffer.tensors[0]);
  package.add_build(interface, outer.target.instructions(), outer.target.threads, explanation);
  package.set_buffers(names, values);
  package.add_variant({std::vector<Expectation>(interface.inputs.size())}, std::move(flow), programs);
}

void bind_descriptions(nb::module_& module) {
  nb::class_<Terminal>(module, "Terminal")
      .def("__init__", &make_terminal)
      .def_prop_ro("name", [](const Terminal& terminal) { return decoded(terminal.name); })
      .def_prop_ro("dtype", [](const Terminal& terminal) { return name_of(terminal.dtype); })
      .def_prop_ro("is_sequence", [](const Terminal& terminal) { return terminal.form == Form::sequence; })
      .def_prop_ro("size_names", [](const Terminal& terminal) { return all_decoded(terminal.size_names); })
      .def_ro("is_optional", &Terminal::is_optional)
      .def_ro("shape", &Terminal::shape)
      .def_ro("typical_shape", &Terminal::typical_shape)
      .def_ro("index_limit", &Terminal::index_limit);
  nb::class_<Interface>(module, "Interface")
      .def(nb::init<std::vector<Terminal>, std::vector<Terminal>, std::string>())
      .def_ro("inputs", &Interface::inputs, nb::rv_policy::copy)
      .def_ro("outputs", &Interface::outputs, nb::rv_policy::copy)
      .def_ro("nesting", &Interface::nesting);
  nb::class_<Description>(module, "Description")
      .def_ro("interface", &Description::interface)
      .def_ro("producer", &Description::producer)
      .def_ro("targets", &Description::targets)
      .def_ro("target", &Description::target)
      .def_ro("threads", &Description::threads)
      .def_ro("explanation", &Description::explanation);
}

}  // namespace

void bind_artifacts(nb::module_& module) {
  bind_descriptions(module);
  nb::class_<Package>(module, "Package")
      .def(nb::init())
      .def("add_aten", &add_aten, "interface"_a, "outer"_a, "region"_a.none(), "names"_a, "buffers"_a,
           "explanation"_a)
      .def("save", [](const Package& package, const nb::bytes& path) {
        const std::string name = bytes_in(path);
        const WithoutGil released;
        package.save(name);
      });
  nb::class_<Loaded>(module, "Loaded")
      .def(
          "__init__",
          [](Loaded* place, const nb::bytes& path, int threads, const std::shared_ptr<Runner>& runner) {
            const std::string name = bytes_in(path);
            const WithoutGil released;
            new (place) Loaded(name, threads, runner);
          },
          "path"_a, "threads"_a, "runner"_a.none())
      .def(nb::init<const Package&, const std::shared_ptr<Runner>&>(), nb::keep_alive<1, 2>())
      .def_ro("description", &Loaded::description)
      .def("run", &Loaded::run)
      .def("new_session", &Loaded::new_session)
      .def("new_generator", &Loaded::new_generator, nb::keep_alive<0, 1>())
      .def("reset", &Loaded::reset, Unlocked())
      .def("time", &Loaded::time);
  module.def("describe_artifact", [](const nb::bytes& path) {
    MappedFile file(bytes_in(path));
    return within(bytes_in(path), [&] { return describe(read_artifact(file).index); });
  });
}

}  // namespace strop
