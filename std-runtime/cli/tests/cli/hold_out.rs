//! Held-out sets and scaled targets, from the experiment's keys to a run's files.

use crate::Desk;

const CLASSIFIER: &str = "model.layers = [{ type = 'flatten' }, { type = 'linear', out = 2 }]";

impl Desk {
    /// Eight people with twelve rows each in `train.csv`, six of each label, and `e.toml` with these keys of `[data]`.
    fn with_people(keys: &str) -> Self {
        let desk = Self::new();
        let rows = (0..96).map(|row| format!("{},{},p{}\n", row * 7 % 11, row / 48, row % 8));
        desk.write("train.csv", format!("x,label,person\n{}", String::from_iter(rows)));
        let data = format!("[data]\ntrain = 'train.csv'\nclient = 'person'\n{keys}");
        desk.write("e.toml", format!("rounds = 2\nalgorithm.name = 'fedavg'\n{CLASSIFIER}\n{data}"));
        desk
    }

    /// A column of `clients.csv` in the run `a`.
    fn of_each_client(&self, column: &str) -> Vec<String> {
        let table = self.read("a/clients.csv");
        let mut rows = table.lines().map(|line| Vec::from_iter(line.split(',')));
        let place = rows.next().unwrap().iter().position(|&name| name == column).expect(column);
        rows.map(|row| row[place].into()).collect()
    }
}

#[test]
fn held_out_people_are_no_clients() {
    let desk = Desk::with_people("hold_out = 'clients'\ntest_fraction = 0.25");
    desk.ok(&["run", "e.toml", "--out=a"]);
    assert_eq!(desk.of_each_client("samples"), ["12"; 6]);

    let desk = Desk::with_people("held_out_clients = ['p6', 'p1', 'p2']");
    desk.ok(&["run", "e.toml", "--out=a"]);
    assert_eq!(desk.of_each_client("name"), ["p0", "p3", "p4", "p5", "p7"]);
}

#[test]
fn an_unknown_client_is_refused_before_a_folder_is_made() {
    let desk = Desk::with_people("held_out_clients = ['p8']");
    let error = desk.fails(2, &["run", "e.toml", "--out=a"]);
    assert!(error.contains("data.held_out_clients names \"p8\", but the clients are \"p0\""), "{error}");
    assert!(!desk.path("a").exists());
}

#[test]
fn each_client_is_scored_on_its_own_rows() {
    let desk = Desk::with_people("hold_out = 'each_client'\ntest_fraction = 0.3\nvalidation_fraction = 0.2");
    desk.ok(&["run", "e.toml", "--out=a"]);
    assert_eq!(desk.of_each_client("samples"), ["6"; 8]);
    assert_eq!(desk.of_each_client("test_samples"), ["4"; 8]);

    let desk = Desk::with_people("hold_out = 'each_client'\ntest_fraction = 0.3");
    desk.ok(&["run", "e.toml", "--out=a", "--set=algorithm.name=central"]);
    assert_eq!([desk.of_each_client("samples"), desk.of_each_client("test_samples")], [["64"], ["32"]]);
}

#[test]
fn a_test_file_s_rows_go_to_the_clients_of_the_same_names() {
    let desk = Desk::with_people("hold_out = 'each_client'\ntest = 'test.csv'");
    desk.write("test.csv", "x,label,person\n1,0,p7\n2,1,guest\n3,1,p2\n4,0,p7\n");
    let notes = desk.notes(&["run", "e.toml", "--out=a"]);
    assert!(notes.contains("1 of 4 test rows belong to no training client"), "{notes}");
    assert!(notes.contains("6 of 8 clients have no test rows"), "{notes}");
    assert_eq!(desk.of_each_client("samples"), ["12"; 8]);
    assert_eq!(desk.of_each_client("test_samples"), ["0", "0", "1", "0", "0", "0", "0", "2"]);

    desk.write("test.csv", "x,label,person\n2,1,guest\n");
    assert!(desk.fails(2, &["run", "e.toml", "--out=b"]).contains("names none of the training clients"));
    desk.write("test.csv", "x,label\n2,1\n");
    assert!(desk.fails(2, &["run", "e.toml", "--out=b"]).contains("do not both name their clients"));
}

#[test]
fn the_same_people_on_both_sides_are_noted() {
    for (keys, is_noted) in [
        ("", true),
        ("hold_out = 'stratified'", true),
        ("test = 'train.csv'", true),
        ("test = 'others.csv'", false),
        ("test_fraction = 0", false),
        ("hold_out = 'clients'", false),
        ("hold_out = 'each_client'", false),
    ] {
        let desk = Desk::with_people(keys);
        desk.write("others.csv", "x,label,person\n2,1,guest\n");
        let notes = desk.notes(&["run", "e.toml", "--out=a"]);
        assert_eq!(notes.contains("flatters") && notes.contains("hold_out"), is_noted, "{keys}: {notes}");
    }
}

#[test]
fn large_targets_are_noted_and_once_scaled_come_back_in_their_own_units() {
    let desk = Desk::new();
    let pressure = |row: usize| 101_000.0 + 30.0 * (row * 7 % 11) as f32;
    let rows = (0..44).map(|row| format!("{},{}\n", row * 7 % 11, pressure(row)));
    desk.write("train.csv", format!("x,label\n{}", String::from_iter(rows)));
    let model = "model = { loss = 'mse', layers = [{ type = 'linear', out = 1 }] }";
    let federation = "algorithm.name = 'fedavg'\nclients.count = 1\nlocal = { lr = 0.25, batch = 44 }";
    let data = "data = { train = 'train.csv', test_fraction = 0 }";
    desk.write("e.toml", format!("rounds = 20\n{data}\n{federation}\n{model}"));
    assert!(desk.notes(&["run", "e.toml", "--out=b"]).contains("data.normalize_targets"));

    assert_eq!(desk.notes(&["run", "e.toml", "--out=a", "--set=data.normalize_targets=true"]), "");
    let mean: f32 = desk.of_each_client("target_mean")[0].parse().unwrap();
    assert!((mean - 101_150.0).abs() < 0.05, "{mean}");
    let predictions = desk.ok(&["predict", "a", "train.csv"]);
    assert_eq!(predictions.lines().count(), 45);
    for (row, line) in predictions.lines().skip(1).enumerate() {
        assert!((line.parse::<f32>().unwrap() - pressure(row)).abs() < 0.05, "{line} in row {row}");
    }
}
