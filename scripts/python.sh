# shellcheck shell=bash
# Virtual environments for the scripts. They are kept outside the checkout, and all clones share them.

python_packages=(python3 python3-dev python3-venv)

# python_environment NAME: prints the folder of an environment with scripts/requirements/NAME.txt.
python_environment() {
  local requirements=${root:?}/scripts/requirements/$1.txt python=${KVACTOR_PYTHON:-python3} key
  need_packages "${python_packages[@]}"
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
    fail "$python is not Python 3.11 or later: name one in KVACTOR_PYTHON"
  key=$("$python" -c 'import sys; print(sys.base_prefix, sys.version)' |
    cat - "$requirements" | sha256sum)
  local folder=${XDG_CACHE_HOME:-$HOME/.cache}/kvactor/python/$1-${key:0:12}
  mkdir -p "$folder"
  (
    flock 9
    [[ ! -e $folder/complete ]] || exit 0
    say "installing scripts/requirements/$1.txt from PyPI into $folder"
    # A file may start with options that pip takes only on its command line.
    read -ra options < <(sed -n '1s/^# pip: //p' "$requirements") || true
    "$python" -m venv "$folder" &&
      "$folder/bin/python" -m pip install --quiet --no-compile "${options[@]}" -r "$requirements" &&
      touch "$folder/complete"
  ) 9>"$folder/lock" >&2 || fail "could not install scripts/requirements/$1.txt"
  echo "$folder"
}
