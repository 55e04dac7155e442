// Compiles an ONNX file into an artifact, with no Python:
//   build_model model.onnx model.strop [SECONDS_TO_TUNE [TARGET...]]

#include <strop/compiler.h>

#include <cstdlib>
#include <iostream>

int main(int count, char** arguments) {
  if (count < 3) {
    std::cerr << "usage: build_model MODEL.onnx MODEL.strop [SECONDS_TO_TUNE [TARGET...]]\n";
    return 2;
  }
  strop::BuildOptions options;
  if (count > 3) {
    char* end = nullptr;
    options.tune = std::strtod(arguments[3], &end);
    if (end == arguments[3] || *end != '\0') {
      std::cerr << "build_model: '" << arguments[3] << "' is no number of seconds\n";
      return 2;
    }
  }
  for (int i = 4; i < count; ++i) options.targets.emplace_back(arguments[i]);
  try {
    strop::build(arguments[1], arguments[2], options);
  } catch (const strop::BuildError& error) {
    std::cerr << "build_model: " << error.what() << '\n';
    return 1;
  }
}
