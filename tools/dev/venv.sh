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

# Prints a Python of that release: the machine's, or else conda-forge's.
python_of_release() {
  local prefix=$homes/python-$1 conda
  [[ $1 =~ ^3\.[0-9]+$ ]] || {
    say "'$1' is no release of Python; give one such as 3.12"
    exit 2
  }
  "python$1" -c 'import sys; print(sys.executable)' 2>/dev/null && return
  conda=$(command -v micromamba mamba conda | head -n 1) || true
  [[ -n $conda ]] || {
    say "python$1 is needed; install it, or micromamba"
    exit 2
  }
  [[ -e $prefix/bin/python ]] || quietly "$conda" create -y -p "$prefix" -c conda-forge "python=$1"
  echo "$prefix/bin/python"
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
  if [[ -n ${python_release:-} ]]; then
    base_python=$(python_of_release "$python_release")
    release+=-py$python_release
  fi
  ensure_environment "venv-$release" dev "$requirement"
  export CFOPT_PREFIX=$homes/venv-$release CXX=${CXX:-g++} CC=${CC:-gcc}
  PATH=$(echo "$CFOPT_PREFIX"/lib/python*/site-packages/nvidia/cu13/bin):$PATH # ptxas
  cmake_arguments=()
}

environment() {
  ensure_environment "venv-$1" "$1"
  echo "$homes/venv-$1/bin/python"
}
