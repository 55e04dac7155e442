// Compiles an ONNX file into an artifact, with no Python:
//   build_model model.onnx model.strop [SECONDS_TO_TUNE [TARGET...]]

#include <strop/compiler.h>

#include <iostream>

int main(int count, char** arguments) {
  if (count < 3) {
    std::cerr << "usage: build_model MODEL.onnx MODEL.strop [SECONDS_TO_TUNE [TARGET...]]\n";
    return 2;
  }
  try {
    strop::BuildOptions options;
    if (count > 3) options.tune_seconds = std::stod(arguments[3]);
    for (int i = 4; i < count; ++i) options.targets.emplace_back(arguments[i]);
    strop::build(arguments[1], arguments[2], options);
  } catch (const strop::BuildError& error) {
    std::cerr << "build_model: " << error.what() << '\n';
    return 1;
  } catch (const std::logic_error&) {
    std::cerr << "build_model: '" << arguments[3] << "' is no number of seconds\n";
    return 2;
  }
}
