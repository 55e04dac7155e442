# ./dev kit: one folder that tests and times strop on a machine that has only Python and PyTorch.

kit_packages=(numpy rich pytest pytest-xdist hypothesis expecttest)

build_kit() {
  local version=${1:-3.12} kit=dist/kit staged=build/kit/strop
  local python=$PWD/build/wheel/python$version packages=build/kit/packages$version
  conda_environment "$python" "python=$version"
  quietly cmake -B build -D "STROP_KIT_HEADERS=$python/include/python$version"
  build strop_tests kit_core

  if [[ ! -f $packages.tar.xz ]]; then
    install_into "$python" --target "$packages/packages" "${kit_packages[@]}"
    tar -C "$packages" --exclude='numpy/*/tests' -cf - packages | xz -T0 >"$packages.partial"
    mv "$packages.partial" "$packages.tar.xz"
  fi

  rm -rf $staged $kit
  mkdir -p $staged/{build,lib} $kit
  git ls-files --cached --others --exclude-standard python/strop tests/python benchmarks/*.py kit pyproject.toml |
    xargs cp --parents -t $staged
  cp -r .venv/lib/python3*/site-packages/strop-*.dist-info $staged/python # for its entry points
  strip -o $staged/python/strop/_core.so build/libkit_core.so
  cp build/{libstrop_llvm.so,strop-worker,NOTICES.txt} $staged/python/strop
  strip -o $staged/build/strop_tests build/strop_tests
  cp build/{libcuda_stand_in.so,builtins.h,services.h} $staged/build
  ln -s ../python/strop/{libstrop_llvm.so,strop-worker} $staged/build
  ldd build/strop_tests | awk '/libstrop|libsqlite|libfmt/ {print $3}' | xargs cp -t $staged/lib

  tar -C $staged -czf $kit/strop.tar.gz .
  cp "$packages.tar.xz" $kit/packages.tar.xz
  echo "$version" >$kit/python-version
  cp kit/run $kit
  du -sh $kit
}
