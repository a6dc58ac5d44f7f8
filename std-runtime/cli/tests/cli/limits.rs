//! Each limit of `docs/limits.md` that is not tested beside its reader.
//!
//! The command gets little memory, so a refusal that came after the allocation would fail.

#![cfg(target_os = "linux")]

use std::fs::File;

use super::Desk;

const LINEAR: &str = "{type='linear',out=2}";
const SERVE: [&str; 4] = ["serve", "experiment", "--serial", "none"];

impl Desk {
    /// With an `experiment` of those layers, on a table of four features.
    fn with_layers(layers: &str) -> Self {
        let desk = Self::new();
        desk.write("rows", "a,b,c,d,label\n1,2,3,4,0\n5,6,7,8,1\n2,4,6,8,0\n");
        let keys = "rounds=1\nclients.count=1\ndata={train='rows',normalize='none',classes=[0,1]}";
        desk.write("experiment", format!("{keys}\nmodel.layers=[{layers}]"));
        desk
    }

    /// A file of `len` bytes, which takes no room on the disk.
    fn write_hollow(&self, name: &str, start: &[u8], len: u64) {
        self.write(name, start);
        File::options().write(true).open(self.path(name)).unwrap().set_len(len).unwrap();
    }

    /// The command, under what `ulimit` makes of `limit`.
    fn limited(&self, limit: &str, arguments: &[&str]) -> assert_cmd::Command {
        let mut shell = assert_cmd::Command::new("sh");
        shell.current_dir(self.path("")).args(["-c", &format!("ulimit {limit} && exec \"$@\""), "sh"]);
        shell.arg(env!("CARGO_BIN_EXE_fedkern")).args(arguments);
        shell
    }

    #[track_caller]
    fn refuses(&self, arguments: &[&str], overrides: &[&str], words: &str) {
        let mut shell = self.limited("-d 131072", arguments);
        shell.args(overrides.iter().flat_map(|set| ["--set", set]));
        let message = String::from_utf8(shell.assert().code(2).get_output().stderr.clone()).unwrap();
        assert!(message.contains(words), "{message}");
    }

    #[track_caller]
    fn refuses_to_run(&self, overrides: &[&str], words: &str) {
        self.refuses(&["run", "experiment"], overrides, words);
    }
}

fn nest(depth: usize) -> String {
    format!("{}{LINEAR}{}", "{type='parallel',branches=[[".repeat(depth), "]]}".repeat(depth))
}

#[test]
fn the_deepest_nest_is_saved_resumed_and_opened() {
    let desk = Desk::with_layers(&nest(24));
    desk.ok(&["run", "experiment", "--out", "run"]);
    desk.ok(&["run", "run/experiment.toml", "--out", "run", "--resume", "--set", "rounds=2"]);
    assert_eq!(desk.ok(&["predict", "run", "rows"]).lines().count(), 4);
    for depth in [25, 5000] {
        Desk::with_layers(&nest(depth)).refuses_to_run(&[], "the limit is 24 parallel layers");
    }
}

#[test]
fn layers_count_with_the_input_the_branches_and_the_joins() {
    let wide = |branches| format!("{LINEAR},{{type='parallel',branches=[{}]}}", "[],".repeat(branches));
    Desk::with_layers(&wide(4092)).ok(&["plan", "experiment"]);
    Desk::with_layers(&wide(4093)).refuses_to_run(&[], "has 4097 layers; the limit is 4096");
}

#[test]
fn too_large_a_model_is_refused() {
    Desk::with_layers("{type='linear',out=300000000}").refuses_to_run(&[], "pass 1073741824 parameters");
    let padded = |zeros| format!("{{type='conv1d',out=1,kernel=1,padding={zeros}}},{{type='flatten'}}");
    let signal = ["data.shape=[1,4]", "data.classes=[]"];
    Desk::with_layers(&padded(1 << 29)).refuses_to_run(&signal, "pass 1073741824 parameters or activations");
    Desk::with_layers(&padded(1 << 23)).refuses_to_run(&signal, "the limit is 16777216 classes");
}

#[test]
fn too_large_a_fleet_is_refused() {
    let (desk, absent) = (Desk::with_layers(LINEAR), ["data.train=absent", "data.shape=[4]"]);
    desk.refuses_to_run(&["clients.count=1000000000000"], "from 1 to the number of training rows, 2");
    for count in ["clients.count=2097153", "clients.count=1000000000000"] {
        desk.refuses(&SERVE, &[&absent[..], &[count]].concat(), "at most 2097152 clients");
    }
    let large = Desk::with_layers("{type='linear',out=12000000}");
    large.refuses(&SERVE, &[], "fewer than 60000000 parameters");
    large.refuses(&SERVE, &absent, "fewer than 60000000 parameters");
}

#[test]
fn too_long_a_file_is_not_read() {
    let desk = Desk::with_layers(LINEAR);
    desk.write_hollow("weights", b"\x02\0\0\0\0\0\0\0{}", (9 << 30) + 1);
    desk.refuses_to_run(&["model.init=weights"], "longer than the limit of 9.0 GiB");
    desk.refuses(&["predict", "weights", "rows"], &[], "longer than the limit of 9.0 GiB");
    desk.refuses(&["run", "weights"], &[], "longer than the limit of 16.0 MiB");
    desk.refuses(&[&SERVE[..], &["--devices", "weights"]].concat(), &[], "limit of 512.0 MiB");
}

#[test]
fn an_endless_file_is_refused() {
    let desk = Desk::with_layers(LINEAR);
    desk.refuses(&["run", "/dev/zero"], &[], "longer than the limit of 16.0 MiB");
    desk.refuses_to_run(&["model.init=/dev/zero"], "not safetensors");
    desk.refuses_to_run(&["data.train=/dev/zero"], "16777216 bytes in a line");
}

#[test]
fn too_large_an_array_is_refused_by_its_header() {
    let desk = Desk::with_layers(LINEAR);
    for ([rows, width], words) in [
        ([1 << 20, (1 << 16) + 1], "limit of 68719476736 bytes in an array"),
        ([u32::MAX, 1], "limit of 4294967294 rows"),
        ([1 << 20, 1 << 10], "needs 1.0 GiB of memory, but `ulimit` allows 128.0 MiB"),
    ] {
        let header = [[0, 0, 8, 2], rows.to_be_bytes(), u32::to_be_bytes(width)].concat();
        desk.write_hollow("rows", &header, 12 + u64::from(rows) * u64::from(width));
        desk.refuses_to_run(&[], words);
    }
}

#[test]
fn a_model_file_cannot_claim_more_than_it_holds() {
    let desk = Desk::with_layers(LINEAR);
    let layers = r#"[{\"type\":\"linear\",\"out\":100000000}]"#;
    let keys = format!(r#""fedkern_format":"1","inputs":"[[4]]","mean":"[]","std":"[]","layers":"{layers}""#);
    let header = format!(r#"{{"__metadata__":{{{keys}}}}}"#);
    desk.write("model", [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat());
    desk.refuses(&["predict", "model", "rows"], &[], "500000000 parameters, but it holds 0");
}

#[test]
fn data_that_memory_cannot_hold_is_refused_by_name_at_each_step() {
    let desk = Desk::with_layers(LINEAR);
    let refusal = |overrides: &[&str]| {
        let mut command = desk.limited("-d 16384", &["plan", "experiment", "--threads", "1"]);
        command.args(overrides.iter().flat_map(|set| ["--set", set]));
        String::from_utf8(command.assert().code(2).get_output().stderr.clone()).unwrap()
    };
    let wide_row = "0.5,".repeat(100) + "1\n";
    let too_many_floats = wide_row.repeat(50_000);
    let too_many_labels = "1,1\n".repeat(1_000_000);
    let too_many_names = "1,1\n1,2\n".repeat(500_000);
    for table in [too_many_floats, too_many_labels, too_many_names] {
        desk.write("rows", table);
        let message = refusal(&["data.label=-1"]);
        assert!(message.contains("rows: needs") && message.contains("`ulimit` allows 16.0 MiB"), "{message}");
    }

    // These can be read, but not held out and dealt.
    let rows = 600_000_u32;
    desk.write_hollow("rows", &[[0, 0, 8, 1], rows.to_be_bytes()].concat(), 8 + u64::from(rows));
    let message = refusal(&["data.train_labels=rows"]);
    assert!(message.contains("rows: needs 18.3 MiB of memory"), "{message}");
}

#[test]
fn a_tables_text_need_not_fit_in_memory() {
    let desk = Desk::with_layers(LINEAR);
    desk.write("rows", format!("0.5,{},1\n", "x".repeat(1000)).repeat(20_000));
    let arguments =
        ["plan", "experiment", "--threads", "1", "--set", "data.label=-1", "--set", "data.features=0"];
    desk.limited("-d 16384", &arguments).assert().success();
}

#[test]
fn memory_that_was_not_foreseen_is_no_crash() {
    let desk = Desk::with_layers(LINEAR);
    desk.write("experiment", format!("data.mean = [{}]", "0,".repeat(500_000)));
    let outcome = desk.limited("-d 16384", &["plan", "experiment"]).assert().code(2);
    assert!(outcome.get_output().stderr.starts_with(b"error: out of memory"));

    let outcome = desk.limited("-d 32768", &["run", "--threads", "64"]).assert().code(2);
    assert!(String::from_utf8_lossy(&outcome.get_output().stderr).contains("memory"));
}

#[test]
fn no_message_quotes_more_than_a_screen_of_text() {
    let desk = Desk::with_layers(LINEAR);
    let long = "x".repeat(50_000);
    desk.ok(&["run", "experiment", "--out", "record"]);
    desk.write("record/accepted.csv", format!("round,client,samples\n1,0,\"{}", "1,0,2\n".repeat(8000)));
    desk.write("wide", "a,".repeat(10_000));
    desk.write("devices", format!("id,retired\n{},{long}", "0".repeat(32)));
    let label = format!("data.label={long}");
    let cases: [(&[&str], &str); 5] = [
        (&["run", "experiment", "--replay", "record"], "accepted.csv: row 1: `samples` is \"1,0,2"),
        (&["run", "wide"], "wide:1: a,a,"),
        (&["run", "experiment", "--set", &label], "its columns are"),
        (&[&SERVE[..], &["--devices", "devices"]].concat(), "not true or false"),
        (&["run", "--threads", &long], "--threads"),
    ];
    for (arguments, words) in cases {
        let message = desk.fails(2, arguments);
        assert!(message.len() < 1600 && message.contains(words), "{message}");
    }
}
