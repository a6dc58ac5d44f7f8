# shellcheck shell=bash
# Fleets of emulated Cortex-M4F boards on serial ports, with the Rust or the C client.
# It takes these from .ci/fleet.
: "${root:?}" "${experiments:?}"

# Each board's image.
images=()
# The most uploads of each Rust board that has a budget.
budgets=()

# The id of the C client of that number.
c_id() {
  printf 43%02x%028d "$1" 0
}

# The id that a board's image gives it.
board_id() {
  if [[ ${images[$1]} == c-* ]]; then c_id "$1"; else printf 6d7073322d616e3338360000%08x "$1"; fi
}

# The board's flash is a file, which outlasts it. QEMU's loader gives it its number, its key and its budget.
start_board() {
  local clock=()
  [[ ${images[$1]} != *-measured ]] || clock=(-icount shift=0)
  tail --bytes 65 "$(device_key fleet "$(board_id "$1")")" | tr a-f A-F | basenc --base16 --decode >"key$1"
  start "board$1" qemu-system-arm -M mps2-an386,memory-backend=flash -display none -monitor none -semihosting \
    -object "memory-backend-file,id=flash,size=16M,mem-path=flash$1,share=on" \
    -device "loader,addr=0x21fffff0,data=$1,data-len=4" -device "loader,addr=0x21ffffd0,file=key$1,force-raw=on" \
    -device "loader,addr=0x21fffff4,data=${budgets[$1]:-0},data-len=4" \
    -serial "unix:port$1.socket" -kernel "${images[$1]}.elf" "${clock[@]}"
}

lay_cables() {
  local board
  for board in 0 1 2; do
    [[ -n ${pids[cable$board]:-} ]] || start "cable$board" python3 "$root/.ci/fleets/cable.py" "port$board"
  done
  eventually test -e port0 -a -e port1 -a -e port2
}

# A budget takes only erased flash for unspent, and QEMU would make a file of zeros.
erase_flash() {
  head --bytes 1M /dev/zero | tr '\0' '\377' >"flash$1"
  truncate --size 16M "flash$1"
}

# new_boards IMAGE[:BUDGET]...: starts boards with those images and empty flash, numbered from 0.
new_boards() {
  local board=0 image
  lay_cables
  rm -f flash{0,1,2} port{0,1,2}.hex
  # What a cable has cut in an earlier fleet must not be taken for this one's.
  truncate --size 0 cable{0,1,2}.log
  for image; do
    IFS=: read -r "images[board]" "budgets[board]" <<<"$image"
    [[ $image != *:* ]] || erase_flash "$board"
    start_board $((board++))
  done
}

# restart_board NUMBER [wiped]
restart_board() {
  stop "board$1"
  (($# == 1)) || rm "flash$1"
  start_board "$1"
}

# in_upload ROUND BOARD COMMAND...: runs the command once the coordinator has a part of that board's upload.
in_upload() {
  touch "port$2.cut"
  serve_until "$1"
  eventually says "cable$2" "upload of round $1 "
  "${@:3}"
  is_open "$1"
  rm "port$2.cut"
  succeeds coordinator
}

# accepted_rounds RUN CLIENT: the rounds in which that client's update counted, as [1,2].
accepted_rounds() {
  echo "[$(awk -F , -v client="$2" '$2 == client { print $1 }' "$1/accepted.csv" | paste --serial --delimiters ,)]"
}

# Whether the last two weights of that run's model went down a cable as they are.
shows_weights() {
  grep --quiet "$(tail --bytes 8 "$1/model.safetensors" | od -An -tx1 | tr -d ' ')" port{0,1,2}.hex
}

three_plain_boards_with_two_boards_and_the_coordinator_killed() {
  serve=(fedkern serve "$experiments/fleet.toml" --serial port{0,1,2} --check-in 0.1 --out boards --resume)
  new_boards plain plain plain
  serve_until 1
  succeeds coordinator

  in_upload 2 0 restart_board 0
  in_round 3 board2 board1 '^round 3' restart_board 1 wiped
  in_round 4 board2 board0 '^round 4' restart_coordinator 4
  start coordinator "${serve[@]}"
  end_on "$(simulated boards "$experiments/fleet.toml")" coordinator board{0,1,2}
  shows_weights boards
}

# The third is the C client, in frames of 20 bytes.
three_sealed_boards_with_each_and_the_coordinator_killed() {
  serve=(fedkern serve "$experiments/fleet.toml" --serial port{0,1,2} --check-in 0.1 --out sealed-boards --resume
    --key-file fleet.key)
  new_boards sealed sealed c-sealed-20
  in_upload 1 2 restart_board 2
  in_round 2 board2 board1 '^round 2' restart_board 1 wiped
  in_upload 3 0 restart_board 0
  in_upload 4 2 restart_coordinator 4
  start coordinator "${serve[@]}"
  end_on "$(simulated boards "$experiments/fleet.toml")" coordinator board{0,1,2}
  if shows_weights sealed-boards; then echo 'a sealed link showed the weights' >&2 && return 1; fi
}

boards_fleets() {
  step three_plain_boards_with_two_boards_and_the_coordinator_killed
  step three_sealed_boards_with_each_and_the_coordinator_killed
}
