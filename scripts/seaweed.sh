# shellcheck shell=bash
# SeaweedFS, the S3 server of the store's tests and benchmark. Debian has no package of it.

seaweed_version=4.18

# need_seaweed: puts `weed` on PATH. One that is there already is used as it is.
need_seaweed() {
  need_packages curl util-linux
  ! have weed || return 0
  local folder=${XDG_CACHE_HOME:-$HOME/.cache}/kvactor/seaweedfs-$seaweed_version installer
  mkdir -p "${folder%/*}"
  (
    flock 9
    [[ ! -e $folder/complete ]] || exit 0
    installer=$(command -v micromamba mamba conda | head -n 1) || true
    [[ -n $installer ]] || fail "SeaweedFS comes from conda-forge: install micromamba, mamba or" \
      "conda, or put SeaweedFS's own program, weed, on PATH"
    say "installing SeaweedFS $seaweed_version from conda-forge into $folder"
    rm -rf "$folder"
    "$installer" create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge \
      "seaweedfs=$seaweed_version" && touch "$folder/complete"
  ) 9>"$folder.lock" >&2 || fail "could not install SeaweedFS"
  PATH+=:$folder/bin
}
