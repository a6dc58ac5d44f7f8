# shellcheck shell=bash
# Builds each job's firmware, as NAME.elf in the scratch folder.
# It takes these from .ci/fleet.
: "${root:?}" "${scratch:?}" "${experiments:?}" "${c_example:?}" "${cargo_dir:?}" "${m4f:?}"
# And these from the jobs.
: "${half:?}" "${device_noise:?}" "${c_budget:?}"

defmt_print=1.2.0
PATH=$CACHE/defmt-print-$defmt_print/bin:$PATH

# build_package FOLDER PROGRAM NAME OPTION...
build_package() (
  cd "$root/$1" || exit
  cargo build --quiet --locked --release --target "$m4f" --bin "$2" "${@:4}"
  folder=$(cargo metadata --no-deps --format-version 1 | jq -r .target_directory)
  cp "$folder/$m4f/release/$2" "$scratch/$3.elf"
)

# build_rust_board NAME FEATURES
build_rust_board() {
  [[ -e $1.elf ]] || build_package kernel/firmware client "$1" --features "$2"
}

# export_model NAME OPTION...: writes NAME-model/model.h, for the same model as the Rust.
export_model() {
  simulated "$1" "$experiments/fleet.toml" "${@:2}" >/dev/null
  mkdir "$1-model"
  fedkern export "$1-simulated" --lang c >"$1-model/model.h"
}

# build_c_board NAME MODEL FEATURES FRAME_LEN [MEASURE]
build_c_board() {
  [[ ! -e $1.elf ]] || return 0
  cmake -S "$c_example" -B c-board --toolchain cortex-m4/toolchain.cmake -DMODEL_DIR="$scratch/$2-model" \
    -DSAMPLES="$scratch/by-device.csv" -DFEDKERN_CARGO_DIR="$cargo_dir" -DFEDKERN_FEATURES="$3" -DFRAME_LEN="$4" \
    -DMEASURE="${5:-OFF}"
  cmake --build c-board --target client
  cp c-board/client "$1.elf"
}

build_for() {
  case $1 in
    mqtt) ;;
    boards)
      build_rust_board plain uart
      build_rust_board sealed uart,seal
      build_c_board c-sealed-20 boards seal 20
      ;;
    c_clients) build_rust_board personal uart,personal ;;
    footprint)
      build_rust_board plain uart
      build_rust_board sealed uart,seal
      build_rust_board plain-measured uart,measure
      build_rust_board sealed-measured uart,seal,measure
      build_c_board c-sealed boards seal 244
      build_c_board c-sealed-measured boards seal 244 ON
      build_c_board c-plain boards '' 244
      build_c_board c-plain-measured boards '' 244 ON
      ;;
    sparse | private)
      build_rust_board plain uart
      build_rust_board full uart,sparse,budget
      build_rust_board full-measured uart,sparse,budget,measure
      build_c_board c-plain boards '' 244
      build_c_board c-sparse half default 244
      build_c_board c-budget budget default 244
      ;;
    embassy)
      [[ -x $CACHE/defmt-print-$defmt_print/bin/defmt-print ]] ||
        cargo install --quiet --locked --debug --config profile.dev.debug=0 \
          --root "$CACHE/defmt-print-$defmt_print" "defmt-print@$defmt_print"
      build_package kernel/firmware/embassy fedkern-embassy embassy
      ;;
    *) echo "there is no job '$1'" >&2 && return 1 ;;
  esac
}

build_all() {
  local job
  # It stays until it is killed, so that its number cannot have gone to another process by then.
  trap 'touch builds.ended; exec sleep 1h' EXIT
  for job; do
    build_for "$job"
    touch "$job.built"
  done
}

# build_aside JOB...
build_aside() {
  # The C example wants each device's rows together.
  sort --stable --field-separator , --key 1,1 "$experiments/fleet.csv" >by-device.csv
  export_model boards
  export_model half "${half[@]}"
  export_model budget "${device_noise[@]}" --set "rounds=$c_budget"
  # In a process group of its own, so that its compilers end with it.
  set -m
  start builds build_all "$@"
  set +m
  pids["builds"]=-${pids["builds"]}
}

await_images() {
  until [[ -e $1.built ]]; do
    if [[ -e builds.ended && ! -e $1.built ]]; then cat builds.log >&2 && return 1; fi
    sleep 0.2
  done
}
