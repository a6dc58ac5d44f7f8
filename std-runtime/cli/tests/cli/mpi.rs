#[cfg(not(feature = "mpi"))]
#[test]
fn a_build_without_mpi_names_the_feature() {
    let desk = super::Desk::new();
    assert!(desk.fails(2, &["run", "--mpi"]).contains("--features mpi"));
    assert!(!desk.path("runs").exists());
}

#[cfg(feature = "mpi")]
mod ranks {
    use std::fs;
    use std::process::{Command, Stdio};

    use crate::personal::{EACH_CLIENT, PERSONAL};
    use crate::{Desk, QUICK, sets, uplink};

    const FEDKERN: &str = env!("CARGO_BIN_EXE_fedkern");

    /// One rank's command line.
    fn rank<'a>(out: &'a str, arguments: &[&'a str]) -> Vec<&'a str> {
        [&[FEDKERN, "run", "--mpi", "--out", out], &QUICK[..], arguments].concat()
    }

    impl Desk {
        /// A job that ends within two minutes even if it hangs, and that has a rank for each command line.
        fn job(&self, ranks: &[Vec<&str>]) -> Command {
            let parts = Vec::from_iter(ranks.iter().map(|rank| [&["-n", "1"], &rank[..]].concat()));
            let mut command = Command::new("mpirun");
            command.current_dir(self.path("")).env("MPIEXEC_TIMEOUT", "120").args(parts.join(&":"));
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
            command
        }

        /// The standard error of a job that must end with `status`.
        fn job_ends(&self, status: i32, ranks: &[Vec<&str>]) -> String {
            let output = self.job(ranks).output().unwrap();
            let [results, notes] =
                [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
            assert_eq!(output.status.code(), Some(status), "{results}{notes}");
            assert_eq!(results.matches("digest").count(), usize::from(status == 0), "{results}");
            assert_eq!(notes.matches("error:").count(), usize::from(status != 0), "{notes}");
            notes
        }
    }

    #[test]
    #[ignore = "needs MPI; run by .ci/mpi"]
    fn any_number_of_ranks_ends_on_one_process_s_bits() {
        let cases: [&[&str]; 10] = [
            &["algorithm.name=feddyn", "local.momentum=0.5", "local.keep_state=true"],
            &["algorithm.name=fedavg", "server.optimizer=adam", "server.lr=0.01", "clients.per_round=1"],
            &["algorithm.name=fedprox", "server.aggregate=median"],
            &["algorithm.name=scaffold", "clients.dropout=0.3"],
            &["algorithm.name=fedpaq", "upload.levels=7", "cost.seconds_per_sample=0.1"],
            &["algorithm.name=fedavg", "clients.dropout=1.0"],
            &[crate::memory::FROZEN_PREFIX],
            &[PERSONAL, EACH_CLIENT, "personalize.epochs=1", "clients.dropout=0.3"],
            &["algorithm.name=local", EACH_CLIENT, "clients.per_round=1"],
            &["data.validation_fraction=0.2", "keep=best", "patience=1", "local.lr=2"],
        ];
        for case in cases.map(sets) {
            let desk = Desk::new();
            desk.run("alone", &case);
            for (count, out) in (1..).zip(["one", "two", "three"]) {
                desk.job_ends(0, &vec![rank(out, &case); count]);
                desk.assert_same_results(out, "alone");
                assert_eq!(desk.summary(out)["ranks"], count);
            }
        }
        for case in uplink::CASES.map(sets) {
            let desk = Desk::new();
            let case = [&case[..], &["--set=rounds=8"]].concat();
            desk.run("alone", &case);
            desk.job_ends(0, &vec![rank("two", &case); 2]);
            desk.assert_same_results("two", "alone");
        }
    }

    #[test]
    #[ignore = "needs MPI; run by .ci/mpi"]
    fn a_checkpoint_resumes_on_another_number_of_ranks() {
        let desk = Desk::new();
        let partial = ["--set", "clients.per_round=6", "--set", PERSONAL, "--set", EACH_CLIENT, "--resume"];
        for (count, rounds, memory) in
            [(2, "rounds=2", "1G"), (3, "rounds=5", "0"), (1, "rounds=7", "30K"), (2, "rounds=9", "0")]
        {
            let more = ["--set", rounds, "--state-memory", memory, "--checkpoint-every", "0"];
            desk.job_ends(0, &vec![rank("a", &[&partial[..], &more].concat()); count]);
        }
        for out in ["a", "alone"] {
            desk.run(out, &[&partial[..], &["--set", "rounds=60"]].concat());
        }
        desk.assert_same_results("a", "alone");
        assert_eq!(fs::read_dir(desk.path("a/checkpoint")).unwrap().count(), 2, "older ranks' files must go");
    }

    #[test]
    #[ignore = "needs MPI; run by .ci/mpi"]
    fn what_cannot_be_distributed_is_refused_once_and_by_name() {
        let desk = Desk::new();
        for (set, name) in [
            ("algorithm.name=gossip", "gossip"),
            ("algorithm.name=central", "central"),
            ("local.rate=1", "local.rate"),
        ] {
            assert!(desk.job_ends(2, &vec![rank("a", &["--set", set]); 2]).contains(name));
        }
        for (set, name) in [("data.train=missing.csv", "missing.csv"), ("seed=5", "`seed`")] {
            let message = desk.job_ends(2, &[rank("a", &[]), rank("a", &[]), rank("a", &["--set", set])]);
            assert!(message.contains("rank 2 failed") && message.contains(name), "{message}");
        }
        assert!(!desk.path("a").exists());
        let message = desk.job_ends(1, &vec![rank("a", &["--set", "local.lr=1e30"]); 2]);
        assert!(message.contains("diverged in round 3"), "{message}");
    }

    #[test]
    #[ignore = "needs MPI; run by .ci/mpi"]
    fn several_jobs_of_one_rank_are_noted() {
        const NOTE: &str = "each is an MPI job of one rank";
        let notes = |variables: &[(&str, &str)]| {
            let output = Desk::new().command(&rank("a", &[])[1..]).envs(variables.to_vec()).unwrap();
            String::from_utf8(output.stderr).unwrap()
        };
        // MPICH reads neither of these, so it is as if their launchers had started it.
        for name in ["OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"] {
            let text = notes(&[(name, "4")]);
            assert!(text.contains(NOTE) && text.contains(&format!("4 processes ({name})")), "{text}");
            assert!(text.contains("MPICH"), "{text}");
        }
        let in_a_task = [("OMPI_COMM_WORLD_SIZE", "1"), ("SLURM_STEP_NUM_TASKS", "4")];
        for variables in [&[][..], &in_a_task, &[("SLURM_NTASKS", "4")]] {
            assert!(!notes(variables).contains(NOTE), "{variables:?}");
        }
        assert!(!Desk::new().job_ends(0, &vec![rank("a", &[]); 2]).contains(NOTE));
    }

    #[test]
    #[cfg(target_os = "linux")]
    #[ignore = "needs MPI and two processors; run by .ci/mpi"]
    fn ranks_that_are_bound_to_one_core_are_noted_once() {
        let notes = |binding: &str, arguments: &[&str]| {
            let desk = Desk::new();
            let mut job = Command::new("mpirun");
            job.current_dir(desk.path("")).args(["-bind-to", binding, "-n", "2"]).args(rank("a", arguments));
            let output = job.env("MPIEXEC_TIMEOUT", "120").output().unwrap();
            assert!(output.status.success(), "{output:?}");
            String::from_utf8(output.stderr).unwrap()
        };
        let text = notes("hwthread", &[]);
        assert_eq!(text.matches("rank 0 and 1 more are each bound to one core").count(), 1, "{text}");
        assert!(notes("hwthread", &["--threads", "2"]).contains("bound to one core"));
        assert!(!notes("hwthread", &["--threads", "1"]).contains("bound"));
        assert!(!notes("none", &[]).contains("bound"));
    }

    #[test]
    #[ignore = "needs MPI; run by .ci/mpi"]
    fn a_rank_with_a_full_disk_ends_the_job_and_leaves_the_checkpoint() {
        let desk = Desk::new();
        desk.run("a", &[]);
        let (full, longer) = (desk.path("a/checkpoint/clients-1"), ["--resume", "--set", "rounds=5"]);
        std::os::unix::fs::symlink("/dev/full", &full).unwrap();
        let message =
            desk.job_ends(1, &vec![rank("a", &[&longer[..], &["--state-memory", "0"]].concat()); 3]);
        assert!(message.contains("rank 1 failed") && message.contains("No space left"), "{message}");

        fs::remove_file(full).unwrap();
        assert!(desk.job_ends(0, &vec![rank("a", &longer); 2]).contains("resuming after round 3"));
        desk.run("alone", &longer);
        desk.assert_same_results("a", "alone");
    }

    #[test]
    #[ignore = "needs MPI; run by .ci/mpi"]
    fn a_killed_rank_ends_the_job_and_a_signal_stops_it_at_a_checkpoint() {
        let desk = Desk::new();
        let endless = rank("a", &["--resume", "--set", "rounds=1000000", "--checkpoint-every", "0"]);
        let telling_its_id = [&["sh", "-c", "echo $$ >id && exec \"$@\"", "sh"], &endless[..]].concat();
        let kill = |signal: &str, id: &str| {
            assert!(
                Command::new("sh").args(["-c", &format!("kill -{signal} {id}")]).status().unwrap().success()
            );
        };
        let rounds = || desk.read("a/metrics.csv").lines().count() - 1;

        let mut job = desk.job(&[endless.clone(), telling_its_id]).spawn().unwrap();
        desk.await_rounds(&mut job, 3);
        kill("KILL", &desk.read("id"));
        let output = job.wait_with_output().unwrap();
        let message = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            !output.status.success() && message.contains("Killed") && !message.contains("TIMED OUT"),
            "{message}"
        );

        let mut job = desk.job(&vec![endless; 3]).spawn().unwrap();
        desk.await_rounds(&mut job, rounds() + 1);
        kill("INT", &job.id().to_string());
        let message = String::from_utf8(job.wait_with_output().unwrap().stderr).unwrap();
        assert!(message.contains(&format!("stopped after round {};", rounds())), "{message}");
        desk.run("alone", &["--set", &format!("rounds={}", rounds())]);
        assert_eq!(desk.summary("a")["digest"], desk.summary("alone")["digest"]);
    }
}
