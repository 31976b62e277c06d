# Sourced by the other scripts.

venv=${EBB_DEPS:-$HOME/.cache/ebb}/venv
apt_lock=$(realpath "${BASH_SOURCE[0]}")  # Any file serves, but a script may change its folder.

fail() {
  echo "$*" >&2
  exit 1
}

# One compiler a core, but no more than fit: one that reads LibTorch's headers takes up to 2 GiB.
build_jobs() {
  local cores fitting
  cores=$(nproc)
  fitting=$(($(getconf _PHYS_PAGES) * $(getconf PAGE_SIZE) / 2 ** 31))
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$((fitting < 1 ? 1 : fitting < cores ? fitting : cores))}"
}

install_packages() {
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    as_root=(sudo)
    command -v sudo >/dev/null || fail "There is no sudo. As root, run: apt-get install ${missing[*]}"
  fi
  echo "Installing ${missing[*]}" >&2
  {
    flock 9  # Scripts may run side by side, and apt may not.
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get install -qq --yes --no-install-recommends "${missing[@]}"
  } 9<"$apt_lock"
}
