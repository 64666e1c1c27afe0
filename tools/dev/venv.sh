# For ./dev: the distribution's compiler and LLVM, and the rest from PyPI in a virtual environment.

install_distribution_packages() {
  if ! command -v dpkg-query >/dev/null; then
    return # CMake names whatever is missing.
  fi
  local package missing=() as_root=()
  while read -r package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done <"$root/tools/dev/packages.txt"
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  say "installing with apt-get: ${missing[*]}"
  quietly "${as_root[@]}" apt-get update &&
    quietly "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "${missing[@]}" &&
    return
  say "those packages could not be installed. Install them as root, or install micromamba, which needs no root."
  exit 2
}

# ensure_environment NAME GROUP [REQUIREMENT...]: makes $homes/NAME hold a dependency group of pyproject.toml.
ensure_environment() {
  local prefix=$homes/$1 group=$2 stamp
  shift 2
  stamp=$prefix/.ready-$(sed -n '/^\[dependency-groups\]/,/^$/p' "$root/pyproject.toml" | cksum | cut -d' ' -f1)
  [[ -e $stamp ]] && return
  say "setting up $prefix (a few minutes, once)"
  [[ -e $prefix/bin/pip ]] || quietly "$base_python" -m venv "$prefix"
  quietly "$prefix/bin/python" -m pip install 'pip>=25.1'
  quietly "$prefix/bin/python" -m pip install --no-compile --group "$root/pyproject.toml:$group" "$@"
  touch "$stamp"
}

use_toolchain() {
  local release=${CFOPT_TORCH:-newest} requirement=torch
  [[ $release =~ ^(newest|[0-9]+\.[0-9]+(\.[0-9]+)?)$ ]] || {
    say "CFOPT_TORCH is '$release'; give a release such as 2.10, or newest"
    exit 2
  }
  [[ $release == newest ]] || requirement="torch==$release.*"
  install_distribution_packages
  base_python=$(command -v python3) || {
    say "python3 is needed, 3.10 or later; install it, or micromamba"
    exit 2
  }
  ensure_environment "venv-$release" dev "$requirement"
  export CFOPT_PREFIX=$homes/venv-$release CXX=${CXX:-g++} CC=${CC:-gcc}
  PATH=$(echo "$CFOPT_PREFIX"/lib/python*/site-packages/nvidia/cu13/bin):$PATH # ptxas
  cmake_arguments=()
}

environment() {
  ensure_environment "venv-$1" "$1"
  echo "$homes/venv-$1/bin/python"
}
