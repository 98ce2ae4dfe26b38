# Checks that includes point one way, and that the product names Tair only inside tair/. Its
# arguments are paths from the project's root.

BEGIN {
  # What each folder may include, besides itself.
  uses["include"] = uses["cmake"] = ""
  uses["core"] = "include"
  uses["backends"] = uses["messages"] = "include core"
  uses["cuda"] = "include core backends"
  uses["actors"] = "include core messages"
  uses["runtime"] = "include core messages actors backends cuda"
  uses["tair"] = uses["app"] = uses["runtime"] " runtime"
  uses["bench"] = uses["cli"] = uses["app"] " app"
  uses["tests"] = uses["cli"] " tair bench cli"
  uses["examples"] = uses["python"] = "include"

  # What some folders and files may include beyond that. Tair's parts for the programs are not in
  # the shared library, and each program's main.cpp plugs its part in.
  also["tair/serve/"] = "app"
  also["tair/bench/"] = "app bench"
  also["cli/main.cpp"] = also["bench/main.cpp"] = "tair"
  # Where Tair may be named, besides what may include it: the public API documents its codes.
  names_tair = "^(include|examples)$"

  # CAF, Protobuf, UCX and CUDA.
  frameworks = "^(caf/|google/protobuf/|uc[pstm]/|cuda|cufile|cub/|thrust/|nvml|nvtx)"
}

function reject(reason) {
  printf "%s:%d: error: %s\n", FILENAME, FNR, reason > "/dev/stderr"
  status = 1
}

function first_folder(path) {
  return index(path, "/") ? substr(path, 1, index(path, "/") - 1) : ""
}

# The project's folder that a header is in, or "" for a library's and for one beside its includer.
function owner(header, quoted,    top) {
  top = first_folder(header)
  if (top == "kv_cache_manager") return "include"
  if (top == "kvactor") return "include"
  if (top == "cuda" && !quoted) return ""
  return top in uses ? top : ""
}

FNR == 1 {
  folder = first_folder(FILENAME)
  if (!(folder in uses)) reject("scripts/includes.awk has no rule for this file's folder")
  allowed = " " folder " " (folder in uses ? uses[folder] : "") " "
  for (prefix in also) if (index(FILENAME, prefix) == 1) allowed = allowed also[prefix] " "
}

(folder in uses) && /^[ \t]*#[ \t]*include[ \t]*["<]/ {
  match($0, /["<][^">]*/)
  header = substr($0, RSTART + 1, RLENGTH - 1)
  target = owner(header, substr($0, RSTART, 1) == "\"")

  if (header ~ /(^|\/)\.\.?\//) {
    reject("write " header " as a path from the project's root")
  } else if (target != "" && !index(allowed, " " target " ")) {
    reject(folder "/ may not include " header ", which is in " target "/")
  } else if ((folder == "include" || folder == "core") && header ~ frameworks) {
    reject(folder "/ may not include " header ": it stays free of CAF, Protobuf, UCX and CUDA")
  }
}

# Text for users, such as a flag's help, may name it anywhere.
!index(allowed, " tair ") && folder !~ names_tair {
  code = $0
  gsub(/"([^"\\]|\\.)*"/, "", code)
  if (code ~ /(^|[^a-zA-Z])tair|Tair|TAIR|kv_cache_manager/) reject("only tair/ may name Tair")
}

END { exit status }
