# ./dev wheel. Debian's compiler would tie a wheel to its own glibc, so conda-forge's builds it, for 2.28.

# Makes one at this path with these packages, unless it is there.
conda_environment() {
  [[ -d $1 ]] && return
  command -v micromamba >/dev/null || { echo "dev: this needs micromamba: https://mamba.readthedocs.io" >&2; exit 1; }
  micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
}

build_wheel() {
  local version=${1:-3.11} tools=$PWD/build/wheel/tools python=$PWD/build/wheel/python${1:-3.11}
  install_onnxruntime
  conda_environment "$tools" gxx_linux-64=12 sysroot_linux-64=2.28 llvmdev=19 zlib zstd-static
  sed -i 's/-rpath [^ }]*//' "$tools"/lib/gcc/*/*/specs # or the wheel would look for libraries in this folder
  conda_environment "$python" "python=$version"
  install_into "$python" build auditwheel patchelf nanobind scikit-build-core
  rm -rf build/wheel/raw
  rm -f build/wheel/objects/CMakeCache.txt # which may name another Python
  CXX=$tools/bin/x86_64-conda-linux-gnu-g++ quietly "$python/bin/python" -m build --wheel --no-isolation \
    --skip-dependency-check --outdir build/wheel/raw -C build-dir=build/wheel/objects -C "cmake.define.STROP_PORTABLE=$tools"
  PATH=$python/bin:$PATH quietly auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --wheel-dir dist build/wheel/raw/*.whl
  ls dist/*-cp"${version/./}"-*.whl
}
