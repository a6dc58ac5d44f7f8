# shellcheck shell=bash
# Fleets of emulated boards that send only their largest changes, and keep the rest in flash.
# It takes these from .ci/fleet.
: "${experiments:?}"

# These uploads are long enough for a cable to cut.
half=(--set upload.top=0.5 --set rounds=4)
twentieth_in_levels=(--set upload.top=0.05 --set upload.levels=7)

# A board that is killed in an upload must go back to the residual that it had before.
sparse_boards_with_each_killed() {
  serve=(fedkern serve "$experiments/fleet.toml" "${half[@]}" --serial port{0,1,2} --check-in 0.05 --out half --resume)
  new_boards full full c-sparse
  serve_until 1
  succeeds coordinator
  in_upload 2 0 restart_board 0
  in_upload 3 2 restart_board 2
  restart_board 1
  start coordinator "${serve[@]}"
  end_on "$(simulated half "$experiments/fleet.toml" "${half[@]}")" coordinator board{0,1,2}
}

sparse_boards_with_levels_and_one_killed() {
  local experiment=("$experiments/fleet.toml" "${twentieth_in_levels[@]}" --set rounds=3)
  serve=(fedkern serve "${experiment[@]}" --serial port{0,1,2} --check-in 0.05 --out twentieth --resume)
  new_boards full full-measured c-sparse
  serve_until 1
  succeeds coordinator
  in_round 2 board2 board0 '^round 2' restart_board 0
  start coordinator "${serve[@]}"
  end_on "$(simulated twentieth "${experiment[@]}")" coordinator board{0,1,2}
}

# A round that a board left unanswered would stay open for longer than this script waits.
boards_without_the_feature_decline() {
  local board experiment=("$experiments/fleet.toml" "${twentieth_in_levels[@]}" --set rounds=2)
  new_boards full plain c-plain
  start coordinator fedkern serve "${experiment[@]}" --serial port{0,1,2} --check-in 0.05 --out declined
  succeeds coordinator
  end_on "$(simulated declined "${experiment[@]}" --replay declined)" board{0,1,2}
  same 'rounds of the board that has it' '[1,2]' "$(accepted_rounds declined 0)"
  for board in 1 2; do
    same "rounds of board $board" '[]' "$(accepted_rounds declined "$board")"
    grep --max-count 1 '^declined' "board$board.log"
  done
  same 'rejected updates' 0 "$(jq .rejected declined/summary.json)"
}

sparse_fleets() {
  step sparse_boards_with_each_killed
  step sparse_boards_with_levels_and_one_killed
  step check_footprint full 1 80 11 40000 160 1400
  step boards_without_the_feature_decline
}
