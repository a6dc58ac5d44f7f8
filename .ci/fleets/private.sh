# shellcheck shell=bash
# Private fleets of emulated boards. Their noise is secret, so none ends on the simulator's digest.
# It takes these from .ci/fleet.
: "${experiments:?}"

# Every board is in every cohort, so it is known whose updates must count.
server_noise=(--set 'algorithm={name="fedavg"}' --set 'privacy={clip=0.1, noise=1.1}')
device_noise=("${server_noise[@]}" --set privacy.where=device)
# The C client's budget is the rounds of the run that it was exported from.
c_budget=3

# ends_apart_from_the_simulator RUN ARGUMENT...: but with its ε, and with the coordinator's model on every board.
ends_apart_from_the_simulator() {
  local found expected
  succeeds coordinator
  found=$(digest <coordinator.log)
  end_on "$found" board{0,1,2}
  expected=$(simulated "$@")
  echo "the simulator: $expected"
  [[ $found != "$expected" ]]
  same epsilon "$(jq '.epsilon // empty' "$1-simulated/summary.json")" "$(jq .epsilon "$1/summary.json")"
  same 'rejected updates' 0 "$(jq .rejected "$1/summary.json")"
}

# weights_of RUN [--start]: the trained weights, one on a line.
weights_of() {
  fedkern export "$@" --lang rust | sed -n '/^pub static WEIGHTS/,/^]/ s/^ //p' | grep --only-matching '[^ ,]\+'
}

# has_noise RUN DRAWS: the weights have moved as far as that many draws of noise take them, each over 3 clients. The
# clipped updates alone could not go a third as far, and chance leaves these bounds less than once in a billion runs.
has_noise() {
  paste <(weights_of "$1" --start) <(weights_of "$1") | awk -v draws="$2" '
    { squares += ($2 - $1) ^ 2 }
    END {
      ratio = sqrt(squares / NR) / (1.1 * 0.1 * sqrt(draws) / 3)
      print "the change of " NR " weights, over the deviation of the noise: " ratio
      exit !(0.7 < ratio && ratio < 1.4)
    }'
}

# The second board cannot clip, and leaves that to the server.
boards_whose_server_adds_the_noise() {
  local board experiment=("$experiments/fleet.toml" "${server_noise[@]}" --set rounds=3)
  new_boards full plain c-sparse
  start coordinator fedkern serve "${experiment[@]}" --serial port{0,1,2} --check-in 0.05 --out server-noise
  ends_apart_from_the_simulator server-noise "${experiment[@]}"
  has_noise server-noise 3
  for board in 0 1 2; do
    same "rounds of board $board" '[1,2,3]' "$(accepted_rounds server-noise "$board")"
  done
}

# The first board may send three uploads. One of them is cut short, and it counts too.
boards_that_add_noise_until_their_budgets_are_spent() {
  local experiment=("$experiments/fleet.toml" "${device_noise[@]}" --set rounds=5)
  serve=(fedkern serve "${experiment[@]}" --serial port{0,1,2} --check-in 0.05 --out device-noise --resume)
  new_boards full:3 full-measured:5 "c-budget:$c_budget"
  serve_until 1
  succeeds coordinator
  in_upload 2 0 restart_board 0
  same 'uploads that board 0 found spent' 2 "$(field spent <board0.log)"
  restart_board 2
  start coordinator "${serve[@]}"
  ends_apart_from_the_simulator device-noise "${experiment[@]}"
  has_noise device-noise 10
  same 'rounds of board 0' '[1,2]' "$(accepted_rounds device-noise 0)"
  same 'rounds of board 1' '[1,2,3,4,5]' "$(accepted_rounds device-noise 1)"
  same 'rounds of board 2' '[1,2,3]' "$(accepted_rounds device-noise 2)"
  grep --max-count 1 '^declined.*budget' board0.log
  grep --max-count 1 '^declined.*budget' board2.log
  same 'rows that the boards gave' 1 "$(tail --lines +2 device-noise/accepted.csv | cut -d , -f 3 | sort --unique)"
}

# Among three boards, one that added no noise would pass.
a_c_board_alone_adds_its_noise() {
  new_boards "c-budget:$c_budget"
  start coordinator fedkern serve "$experiments/fleet.toml" "${device_noise[@]}" --set rounds=1 --serial port0 \
    --wait-for 1 --check-in 0.05 --out one-board
  succeeds coordinator
  has_noise one-board 1
}

private_fleets() {
  step boards_whose_server_adds_the_noise
  step boards_that_add_noise_until_their_budgets_are_spent
  step check_footprint full 1 80 11 40000 160 380
  step a_c_board_alone_adds_its_noise
}
