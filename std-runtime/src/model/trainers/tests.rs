use std::collections::HashSet;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Holds each thread that arrives until the expected number have.
struct Meeting(Mutex<usize>, Condvar);

impl Meeting {
    fn of(threads: usize) -> Self {
        Self(Mutex::new(threads), Condvar::new())
    }

    fn attend(&self) {
        let mut absent = self.0.lock().unwrap();
        *absent -= 1;
        self.1.notify_all();
        // The limit only turns a hang into a failure.
        let waited = self.1.wait_timeout_while(absent, Duration::from_secs(60), |absent| *absent > 0);
        assert_eq!(*waited.unwrap().0, 0, "the calls did not run side by side");
    }
}

/// One weight that follows noisy samples with momentum.
#[derive(Clone, Default)]
struct Toy {
    weight: f32,
    velocity: f32,
    random: u32,
    meeting: Option<Arc<Meeting>>,
}

impl Node for Toy {
    type Set = f32;
    type Loss = dyn Fn(f32) -> f32 + Sync;
    type Error = String;

    fn train(&mut self, steps: u32, rate: f32) -> Result<(), String> {
        self.meeting.iter().for_each(|meeting| meeting.attend());
        if rate < 0.0 {
            return Err(format!("the rate is {rate}"));
        }
        for _ in 0..steps {
            self.random = self.random.wrapping_mul(69_069).wrapping_add(1);
            self.velocity = 0.5 * self.velocity + self.weight - (self.random % 8) as f32;
            self.weight -= rate * self.velocity;
        }
        Ok(())
    }

    fn evaluate(&mut self, target: &f32, loss: &Self::Loss) -> Result<f32, String> {
        if target.is_nan() { Err("no target".into()) } else { Ok(loss(self.weight - target)) }
    }
}

fn toys(count: usize) -> Vec<Toy> {
    (0..count as u32).map(|random| Toy { random, ..Toy::default() }).collect()
}

fn bits(nodes: &[Toy]) -> Vec<[u32; 3]> {
    nodes.iter().map(|toy| [toy.weight.to_bits(), toy.velocity.to_bits(), toy.random]).collect()
}

fn squared_error_on(sets: &[Vec<f32>]) -> Option<Evaluation<'_, Toy>> {
    Some(Evaluation::<Toy>::new(sets, &|error| error * error))
}

fn message<T>(result: Result<T, TrainerError<String>>) -> Result<T, String> {
    result.map_err(|error| error.to_string())
}

#[test]
fn each_node_gets_its_own_steps_rate_and_sets() {
    // Node 0 draws 1, and moves to 0.5. Node 1 draws 6 and 7, and moves to 1.5 and then 3.625.
    let sets = [vec![0.0, 2.5], vec![0.625], vec![]];
    let losses = sequential_trainer(&mut toys(3), &[1, 2, 0], &[0.5, 0.25, 1.0], squared_error_on(&sets));
    assert_eq!(losses.unwrap(), Some(vec![vec![0.25, 4.0], vec![9.0], vec![]]));
}

#[test]
fn without_an_evaluation_there_is_no_table() {
    let mut nodes = toys(1);
    assert_eq!(parallel_trainer(&mut nodes, &[1], &[0.5], None, usize::MAX).unwrap(), None);
    assert_eq!(nodes[0].weight, 0.5);
    assert_eq!(parallel_trainer(&mut toys(0), &[], &[], squared_error_on(&[]), 2).unwrap(), Some(vec![]));
}

#[test]
fn bad_arguments_are_refused_before_any_work() {
    let mut nodes = toys(2);
    let sets = [vec![0.0], vec![0.0], vec![0.0]];
    for (steps, rates, sets, words) in [
        (&[1][..], &[0.1; 2][..], &sets[..2], "there are 2 nodes, but 1 step counts"),
        (&[1; 2], &[0.1; 3], &sets[..2], "there are 2 nodes, but 3 rates"),
        (&[1; 2], &[0.1; 2], &sets[..], "there are 2 nodes, but 3 lists of evaluation sets"),
    ] {
        let evaluation = squared_error_on(sets);
        assert_eq!(message(sequential_trainer(&mut nodes, steps, rates, evaluation)), Err(words.into()));
        assert_eq!(message(parallel_trainer(&mut nodes, steps, rates, evaluation, 2)), Err(words.into()));
    }
    let idle = parallel_trainer(&mut nodes, &[1; 2], &[0.1; 2], None, 0);
    assert!(matches!(idle, Err(TrainerError::Workers(WorkersError::Zero))));
    assert_eq!(bits(&nodes), bits(&toys(2)));
}

#[test]
fn the_lowest_failing_node_is_reported_though_a_higher_one_failed_first() {
    // Node 0 holds one worker until the other has passed node 1, which fails, and has reached node 2.
    let (mut nodes, meeting) = (toys(3), Arc::new(Meeting::of(2)));
    (nodes[0].meeting, nodes[2].meeting) = (Some(meeting.clone()), Some(meeting));
    let sets = [vec![f32::NAN], vec![], vec![]];
    let result = parallel_trainer(&mut nodes, &[1; 3], &[0.1, -1.0, 0.1], squared_error_on(&sets), 2);
    assert_eq!(message(result), Err("node 0: no target".into()));
}

#[test]
fn run_in_parallel_keeps_order_and_uses_its_workers_and_no_more() {
    let meeting = Meeting::of(3);
    let meet = |number| {
        meeting.attend();
        number
    };
    assert_eq!(run_in_parallel(meet, 0..3, 3), Ok(vec![0, 1, 2]));

    let results = run_in_parallel(|number| (number, thread::current().id()), 0..500, 2).unwrap();
    let (numbers, threads): (Vec<_>, HashSet<_>) = results.into_iter().unzip();
    assert_eq!(numbers, Vec::from_iter(0..500));
    assert!(threads.len() <= 2);
    assert_eq!(run_in_parallel(|()| (), [], 0), Err(WorkersError::Zero));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(64) })]

    #[test]
    fn both_trainers_end_on_the_same_bits_even_if_nodes_fail(
        plan in prop::collection::vec((0..200_u32, -0.03..0.5_f32, prop::collection::vec(0.0..8_f32, 0..3)), 0..12),
        workers in 1..6_usize,
    ) {
        let (steps, rates, sets): (Vec<_>, Vec<_>, Vec<_>) = plan.into_iter().collect();
        let (mut one_by_one, mut together) = (toys(steps.len()), toys(steps.len()));
        let evaluation = squared_error_on(&sets);
        let expected = message(sequential_trainer(&mut one_by_one, &steps, &rates, evaluation));
        let lowest = rates.iter().position(|&rate| rate < 0.0);
        let failure = lowest.map(|index| format!("node {index}: the rate is {}", rates[index]));
        prop_assert_eq!(expected.clone().err(), failure);
        prop_assert_eq!(message(parallel_trainer(&mut together, &steps, &rates, evaluation, workers)), expected);
        prop_assert_eq!(bits(&together), bits(&one_by_one));
    }
}
