# For ./dev: every tool, the compiler included, from conda-forge.

# ensure_environment NAME FILE: makes $homes/NAME hold what FILE lists.
ensure_environment() {
  local prefix=$homes/$1 file=$2 stamp tool verb=create
  stamp=$prefix/.ready-$(cksum <"$file" | cut -d' ' -f1)
  [[ -e $stamp ]] && return
  tool=$(command -v micromamba mamba conda | head -n 1) || true
  say "setting up $prefix (a minute or two, once)"
  [[ -d $prefix/conda-meta ]] && verb=update
  case $(basename "$tool"):$verb in
    micromamba:create) quietly "$tool" create -y -p "$prefix" -f "$file" ;;
    micromamba:update) quietly "$tool" install -y -p "$prefix" -f "$file" ;;
    *) CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true quietly "$tool" env $verb -p "$prefix" -f "$file" ;;
  esac
  touch "$stamp"
}

use_toolchain() {
  ensure_environment env "$root/environment.yml"
  export CFOPT_PREFIX=$homes/env
  export CXX=$CFOPT_PREFIX/bin/$(uname -m)-conda-linux-gnu-g++ CC=$CFOPT_PREFIX/bin/$(uname -m)-conda-linux-gnu-gcc
  cmake_arguments=(-DCMAKE_PREFIX_PATH="$CFOPT_PREFIX" -DCMAKE_LINKER_TYPE=MOLD)
}

environment() {
  case $1 in
    third-party) ensure_environment "$1" "$root/test/third_party/environment.yml" ;;
    peers) ensure_environment "$1" "$root/tools/bench/peers.yml" ;;
  esac
  echo "$homes/$1/bin/python"
}
