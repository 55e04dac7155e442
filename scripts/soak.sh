# ./dev soak and ./dev fuzz.

soak_parts=(graphs gpus operators models repeats memory asan tsan install old_torch kit)

soak_graphs() {
  local target
  for target in x86-64 x86-64-v3 x86-64-v4 aarch64; do echo "$target"; done |
    STROP_CACHE_MB=8 STROP_TEST_GRAPHS=10000 xargs -P "$(nproc)" -I {} env STROP_TEST_TARGET={} \
      build/strop_tests --gtest_brief=1 --gtest_filter='RandomGraphs.Agree*'
}

soak_gpus() {
  STROP_TEST_GRAPHS=500 build/strop_tests --gtest_brief=1 --gtest_filter='RandomGraphsOnAGpu.*'
  pytest -q --soak -m soak tests/python/test_cuda.py
  pytest -q --soak tests/python/test_cuda_operators.py
}

soak_operators() { pytest -q --numprocesses 2 --dist worksteal --soak --all-operators tests/python/test_opinfo.py; }

soak_models() {
  install_libraries
  pytest -q --soak -m soak -k 'not test_cuda and not test_memory and not test_opinfo'
}

soak_repeats() { pytest -q --soak -m repeats; }

soak_memory() { pytest -q --soak tests/python/test_memory.py; }

install_clang() {
  debian_packages+=(clang-19 libclang-rt-19-dev)
  install_debian_packages
}

build_with_asan() {
  install_clang
  quietly cmake -S . -B build/asan -G Ninja -D CMAKE_BUILD_TYPE=Release -D CMAKE_CXX_COMPILER=clang++-19 \
    -D STROP_TESTS=ON -D STROP_SANITIZE=address
  quietly cmake --build build/asan --parallel "$(nproc)" --target "$@"
}

soak_asan() {
  build_with_asan strop_tests
  echo leak:libpocl >build/asan/leaks # it keeps its compiler's passes to the end
  LSAN_OPTIONS=suppressions=$PWD/build/asan/leaks:print_suppressions=0 run_cpp_tests build/asan/strop_tests
}

# PyTorch's OpenMP is opaque to the sanitizer, so this environment has none.
soak_tsan() {
  install_clang
  local environment=build/tsan/environment
  [[ -d $environment ]] || python3 -m venv --without-pip $environment
  install_into $environment nanobind scikit-build-core onnx pytest hypothesis
  CXX=clang++-19 install_into $environment --reinstall-package strop --no-build-isolation . \
    -C build-dir=build/tsan -C cmake.define.STROP_SANITIZE=thread -C install.strip=false
  LD_PRELOAD=$(clang++-19 -print-file-name=libclang_rt.tsan-x86_64.so) OPENBLAS_NUM_THREADS=1 \
    TSAN_OPTIONS=halt_on_error=1 $environment/bin/python -m pytest -q -s tests/python/test_threads.py -k onnx
}

soak_install() {
  build_wheel
  build_wheel 3.12
  conda_environment "$PWD/build/wheel/python3.13" python=3.13
  pytest -q tests/install
}

soak_old_torch() {
  [[ -d build/old_torch ]] || install_into .venv --target build/old_torch torch==2.11.0 torchvision
  PYTHONPATH=$PWD/build/old_torch pytest -q --numprocesses 2
}

soak_kit() {
  local environment=$PWD/build/kit/environment
  build_kit
  [[ -d $environment ]] || build/wheel/python3.12/bin/python -m venv --without-pip "$environment"
  install_into "$environment" torch==2.11.0
  rm -rf build/kit/trial
  cp -r dist/kit build/kit/trial
  (cd build/kit/trial && env -i PATH=/usr/bin:/bin HOME="$PWD" PYTHON="$environment/bin/python" ./run --stand-in --seconds 200)
}

fuzz() {
  local format=$1 corpus=build/asan/corpus/$1
  shift
  build_with_asan "${format}_fuzzer"
  mkdir -p "$corpus"
  if [[ $format == graph ]]; then
    STROP_TEST_SEEDS_TO=$corpus build/strop_tests --gtest_brief=1 --gtest_filter='*TextForm'
  else
    python "tests/fuzz/${format}_seeds.py" "$corpus"
  fi
  local longest=4096
  [[ $format == artifact || $format == protocol ]] && longest=32768 # they hold machine code
  "build/asan/${format}_fuzzer" -max_total_time=600 -timeout=20 -max_len=$longest -artifact_prefix=build/asan/ "$@" "$corpus"
}
