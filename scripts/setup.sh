# Sourced by the other scripts. Each need_* function installs what is missing and nothing else.
#
#   XDG_CACHE_HOME   holds halfwave/, with the virtual environment, the tools and the data
#   HALFWAVE_BUILD   the build folder (default: build/ in the checkout)
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/halfwave
venv=$cache/venv
build=$(realpath -m "${HALFWAVE_BUILD:-$root/build}")

export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
export CMAKE_CXX_COMPILER_LAUNCHER=ccache
export PIP_DISABLE_PIP_VERSION_CHECK=1

say() { echo "==> $*" >&2; }
fail() { echo "error: $*" >&2; exit 1; }
have() { command -v "$1" >/dev/null; }
have_header() { echo "#include <$1>" | "${CXX:-c++}" -std=c++20 -x c++ -M - &>/dev/null; }

apt_install() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  say "Installing $*"
  have apt-get && "${apt[@]}" update >&2 && "${apt[@]}" install -y --no-install-recommends "$@" >&2
}

need_system_packages() {
  local missing=()
  have "${CXX:-c++}" || missing+=(g++)
  have ccache || missing+=(ccache)
  python3 -c 'import ensurepip' &>/dev/null || missing+=(python3-venv)
  have_header CLI/Version.hpp || missing+=(libcli11-dev)
  have_header nlohmann/json_fwd.hpp || missing+=(nlohmann-json3-dev)
  have_header zlib.h || missing+=(zlib1g-dev)
  ((${#missing[@]} == 0)) || apt_install "${missing[@]}" ||
    fail "install these Debian packages, or your system's equivalents, and run again: ${missing[*]}"
}

# Only halfwave-dft's MPI back end needs it, so a failure stops nothing else.
need_mpi() {
  { have mpicxx && have mpirun; } || apt_install libopenmpi-dev openmpi-bin ||
    say "There is no MPI, so halfwave-dft will have no such back end"
}

# need_python FILE...: puts the virtual environment on PATH, with the requirements in scripts/FILE.
need_python() {
  if [[ ! -x $venv/bin/pip ]]; then
    say "Making a virtual environment in $venv"
    python3 -m venv "$venv"
  fi
  export PATH=$venv/bin:$PATH
  local file
  for file; do
    cmp -s "$root/scripts/$file" "$venv/$file" && continue
    say "Installing the Python packages in scripts/$file"
    pip install --requirement "$root/scripts/$file" >&2
    cp "$root/scripts/$file" "$venv/$file"
  done
}

need_catch2() {
  local prefix=$cache/catch2 source
  export CMAKE_PREFIX_PATH=$prefix${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
  # Version 2, which Debian 12 has, lacks this header.
  local header=catch2/catch_version_macros.hpp
  if [[ -f $prefix/include/$header ]] || have_header $header; then
    return
  elif have micromamba; then
    say "Installing Catch2 3 from conda-forge in $prefix"
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge catch2=3
  else
    say "Building Catch2 3 from source in $prefix"
    source=$(mktemp -d)
    git clone --quiet --depth 1 --branch v3.8.1 https://github.com/catchorg/Catch2.git "$source"
    cmake -S "$source" -B "$source/build" -G Ninja -DBUILD_TESTING=OFF -DCMAKE_CXX_STANDARD=20
    cmake --build "$source/build"
    cmake --install "$source/build" --prefix "$prefix" >/dev/null
    rm -rf "$source"
  fi
}

# Sets $nvrtc to a CMake list of NVRTC's libraries: the oldest that Halfwave supports, torch's own,
# and the newest as of the first run.
need_nvrtc() {
  local folder=$cache/nvrtc package
  for package in nvidia-cuda-nvrtc-cu12==12.8.61 nvidia-cuda-nvrtc; do
    # The newest is looked for again each week.
    [[ $package == *==* ]] || find "$folder/$package" -maxdepth 0 -mtime +6 -exec rm -r {} + 2>/dev/null || true
    [[ -d $folder/$package ]] && continue
    say "Installing $package in $folder"
    pip install --quiet --no-deps --target "$folder/$package" "$package" >&2
  done
  nvrtc=$(find "$folder" "$venv" -name 'libnvrtc.so.??' | sort | paste -sd ';')
}

# Sets $clang to a folder with clang-format and clang-tidy. Releases format differently, and
# clang-tidy before 21 spends most of its time in torch's headers, so one version is pinned.
need_clang_tools() {
  local version=22.1.0
  local prefix=$cache/clang-$version
  clang=$prefix/bin
  [[ -x $clang/clang-tidy && -x $clang/clang-format ]] && return
  say "Installing clang-format and clang-tidy $version in $prefix"
  if have micromamba; then
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge \
      "clang-tools=$version" "clang-${version%%.*}=$version"
  else
    python3 -m venv "$prefix"
    "$clang/pip" install --quiet "clang-format==$version" "clang-tidy==$version"
  fi
}

# Exports HALFWAVE_DATA: a folder of Fashion-MNIST whose checksums are right.
need_data() {
  if [[ ! -d /usr/share/datasets/fashion-mnist && ! -d $cache/fashion-mnist ]] && ((EUID == 0)); then
    apt_install dataset-fashion-mnist || say "The data will come from its publisher"
  fi
  HALFWAVE_DATA=$(python "$root/ops/python/halfwave/_commands/fashion_mnist.py")
  export HALFWAVE_DATA
}

# configure FOLDER OPTION...
configure() {
  say "Configuring $1"
  cmake -S "$root" -B "$@" -G Ninja -DPython_EXECUTABLE="$venv/bin/python" >&2
}

# compile TARGET...
compile() {
  say "Building (the first time takes some minutes)"
  cmake --build "$build" --target "$@" >&2
}

# Lets Python import the package from the checkout, with the library from the build folder.
use_built_package() {
  export PYTHONPATH=$root/ops/python:$root/scripts${PYTHONPATH:+:$PYTHONPATH}
  export HALFWAVE_LIBRARY=$build/ops/libhalfwave.so
}
