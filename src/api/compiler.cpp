// The C++ interface of libstrop.

#include <strop/compiler.h>

#include "base/escaping.h"
#include "driver/example_call.h"
#include "driver/session.h"
#include "import/onnx/interface.h"

namespace strop {
namespace {

void build_artifact(const std::string& onnx_path, const std::string& artifact_path,
                    const BuildOptions& given) {
  require(given.tune >= 0 && given.tune < INT32_MAX, "option 'tune' cannot be {} seconds", given.tune);
  const std::shared_ptr source = onnx::Source::from_file(onnx_path, {given.shapes, given.typical_shapes});
  CompileOptions options{.threads = given.threads,
                         .opt_level = given.opt_level,
                         .database = given.database,
                         .lowering = {precision_named(given.precision)},
                         .runner = given.runner.empty() ? nullptr : Runner::over_ssh(given.runner)};
  Package package;
  for (const std::string& target : given.targets.empty() ? std::vector{options.target} : given.targets) {
    options.target = target;
    Session session(source, options);
    if (given.tune > 0) {
      const ExampleCall example(onnx::interface_of(*source));
      session.prepare(example.arguments, Tuning{.seconds = given.tune});
    }
    session.prepare({});  // the usual call, which the example is not if it leaves out an optional input
    session.add_to(package, "");
  }
  package.save(artifact_path);
}

}  // namespace

void build(const std::string& onnx_path, const std::string& artifact_path, const BuildOptions& options) {
  try {
    build_artifact(onnx_path, artifact_path, options);
  } catch (const std::bad_alloc&) {
    throw BuildError("out of memory");
  } catch (const std::exception& error) {
    throw BuildError(for_terminal(error.what()));
  }
}

}  // namespace strop
