//! `clients.csv` and `report.html`.

use std::fmt::Write;
use std::fs;

use fedkern_runtime::output::report_html;

use crate::{Desk, QUICK};

/// The names of a page's figures, once it is known to be sound: no script, no other file, no lost number.
pub fn figures(page: &str) -> Vec<&str> {
    for unwanted in ["<script", "<link", "<img", "src=", "url(", "href=\"http", "NaN,"] {
        assert!(!page.contains(unwanted), "{unwanted}");
    }
    page.split("download=\"").skip(1).map(|rest| rest.split_once(".svg\"").unwrap().0).collect()
}

/// Trains a linear model on `rows.csv`, whose columns are x, owner and label.
fn run_owned(desk: &Desk, rows: &str, loss: &str, outputs: usize) {
    desk.write("rows.csv", format!("x,owner,label\n{rows}"));
    let data = "data = { train = 'rows.csv', client = 'owner', normalize = 'none', test_fraction = 0.0 }";
    let model = format!("model = {{ loss = '{loss}', layers = [{{ type = 'linear', out = {outputs} }}] }}");
    desk.write("owned.toml", format!("rounds = 2\n{data}\n{model}"));
    desk.ok(&["run", "owned.toml", "--out", "out"]);
}

fn cells(text: &str) -> Vec<Vec<&str>> {
    text.lines().map(|line| line.split(',').collect()).collect()
}

#[test]
fn a_report_plots_each_measure_against_each_cost_and_shows_the_clients() {
    let desk = Desk::new();
    let summary = desk.run("out", &[]);
    let page = desk.read("out/report.html");
    let expected = [
        "test-accuracy-by-round",
        "test-macro-f1-by-round",
        "test-loss-by-round",
        "training-loss-by-round",
        "test-accuracy-by-bytes-uploaded",
        "test-loss-by-bytes-uploaded",
        "training-loss-by-bytes-uploaded",
        "partition",
        "client-loss",
        "client-rounds",
    ];
    assert_eq!(figures(&page), expected);
    assert!(page.contains(summary["digest"].as_str().unwrap()));
}

#[test]
fn each_client_has_its_targets_and_the_loss_of_the_saved_model() {
    let desk = Desk::new();
    run_owned(&desk, "1,bo,1\n0.5,al,4\n2,bo,5\n", "mse", 1);
    let (table, predictions) = (desk.read("out/clients.csv"), desk.ok(&["predict", "out", "rows.csv"]));
    let table = cells(&table);
    assert_eq!(table[0], ["client", "name", "samples", "rounds", "target_mean", "target_std", "loss"]);
    assert_eq!(table[1][..6], ["0", "al", "1", "2", "4", "0"]);
    assert_eq!(table[2][..6], ["1", "bo", "2", "2", "3", "2"]);
    let predictions = predictions.lines().skip(1).map(|line| line.parse::<f64>().unwrap());
    let errors = Vec::from_iter(predictions.zip([1.0, 4.0, 5.0]).map(|(own, y)| (own - y) * (own - y)));
    for (row, loss) in [(1, errors[1]), (2, (errors[0] + errors[2]) / 2.0)] {
        assert!((table[row][6].parse::<f64>().unwrap() - loss).abs() < 1e-5 * loss);
    }
    let page = desk.read("out/report.html");
    assert!(figures(&page).contains(&"partition") && !page.contains("accuracy"));
}

#[test]
fn the_clients_table_agrees_with_the_record_on_any_number_of_threads() {
    let desk = Desk::new();
    let skewed = ["--set", "clients.partition=dirichlet_by_class", "--set", "clients.concentration=0.01"];
    for threads in ["1", "3"] {
        desk.run(threads, &[&skewed[..], &["--set", "clients.per_round=4", "--threads", threads]].concat());
    }
    let (table, record) = (desk.read("1/clients.csv"), desk.read("1/accepted.csv"));
    assert_eq!(table, desk.read("3/clients.csv"));
    let (table, record) = (cells(&table), cells(&record));
    assert_eq!((table.len(), table[0][3], table[0][12]), (21, "class_0", "class_9"));
    assert!(table.iter().any(|row| row[1] == "0"));
    for row in &table[1..] {
        let count = |column: usize| row[column].parse::<usize>().unwrap();
        assert_eq!(count(1), (3..13).map(count).sum::<usize>());
        assert_eq!(count(2), record.iter().filter(|turn| turn[1] == row[0]).count());
        assert_eq!(row[13].is_empty(), count(1) == 0);
    }
}

#[test]
fn names_and_labels_stay_text() {
    let desk = Desk::new();
    run_owned(&desk, "1,=SUM(A1),<script>\n2,\"<b>a,b\",=1+1\n", "cross_entropy", 2);
    let table = desk.read("out/clients.csv");
    assert!(
        table.starts_with("client,name,samples,rounds,class_<script>,class_=1+1,loss\n0,\"<b>a,b\",1,2,0,1,")
    );
    assert!(table.contains("\n1,'=SUM(A1),1,2,1,0,"));
    let page = desk.read("out/report.html");
    assert!(figures(&page).contains(&"partition"));
    assert!(page.contains("&lt;script&gt;") && page.contains("&lt;b&gt;a,b") && !page.contains("<b>"));
}

#[test]
fn a_run_that_diverges_says_so() {
    let desk = Desk::new();
    desk.fails(1, &[&["run", "--out", "out"], &QUICK[..], &["--set", "local.lr=1e30"]].concat());
    let reason = desk.summary("out")["diverged"].as_str().unwrap().to_owned();
    assert!(reason.contains("round 3") && desk.read("out/report.html").contains(&reason));
}

#[test]
fn a_report_stays_small_with_many_clients_classes_and_rounds() {
    let desk = Desk::new();
    desk.run("out", &[]);
    let classes: String = (0..50).map(|class| format!("class_{class},")).collect();
    let mut clients = format!("client,samples,rounds,{classes}loss\n");
    let mut metrics = desk.read("out/metrics.csv").lines().next().unwrap().to_owned() + "\n";
    for row in 0..10_000 {
        writeln!(clients, "{row},50,{},{}0.{row}", row % 7, "1,".repeat(50)).unwrap();
        writeln!(metrics, "{},1.{row},2.{row},0.{row},1,0,8,8,0.1,2.5", row + 1).unwrap();
    }
    desk.write("out/clients.csv", clients);
    desk.write("out/metrics.csv", metrics);
    let page = report_html(desk.path("out")).unwrap();
    assert!(figures(&page).contains(&"test-accuracy-by-simulated-time"));
    assert!(page.contains("100 of the 10,000 clients") && page.contains("48 to 49"));
    assert!(page.len() < 700_000, "{}", page.len());
}

#[test]
fn no_figure_is_too_odd_to_plot() {
    let desk = Desk::new();
    desk.run("out", &[]);
    let header = desk.read("out/metrics.csv").lines().next().unwrap().to_owned();
    let odd = ["", "0", "-3", "1", "1.0000001", "5e-324", "3e38", "1.7e308", "inf", "NaN"];
    for (place, a) in odd.iter().enumerate() {
        for b in &odd[place..] {
            let row =
                |round: u32, value: &str| format!("{round},{value},{value},{value},1,0,0,0,0.1,{value}");
            desk.write("out/metrics.csv", format!("{header}\n{}\n{}\n", row(1, a), row(2, b)));
            let clients = (0..101).map(|client| format!("{client},1,1,{a},{b},{}\n", [a, b][client % 2]));
            let columns = "client,samples,rounds,target_mean,target_std,loss";
            desk.write("out/clients.csv", format!("{columns}\n{}", String::from_iter(clients)));
            let page = report_html(desk.path("out")).unwrap();
            let is_finite = [a, b].iter().any(|value| value.parse().is_ok_and(f64::is_finite));
            assert_eq!(figures(&page).contains(&"test-loss-by-round"), is_finite, "{a}, {b}");
        }
    }
}

#[test]
fn a_timed_gossip_run_has_every_figure() {
    let desk = Desk::new();
    desk.run("out", &["--set", "algorithm.name=gossip", "--set", "cost.seconds_per_sample=0.01"]);
    let page = desk.read("out/report.html");
    assert_eq!(
        figures(&page)[8..12],
        ["training-loss-by-simulated-time", "node-training-loss", "node-test-loss", "contacts"]
    );
}

#[test]
fn gossip_shows_each_node_and_who_met_whom() {
    let desk = Desk::new();
    for (nodes, legend, contacts) in
        [(3, "node 2", "up to 7."), (20, "each node", "up to 7."), (70, "lowest to", "has 9 ")]
    {
        desk.run("out", &["--set", &format!("clients.count={nodes}"), "--set", "clients.per_round=3"]);
        let rows =
            (1..=3).flat_map(|round| (0..nodes).map(move |node| format!("{round},{node},1.{node},\n")));
        desk.write(
            "out/nodes.csv",
            format!("round,client,train_loss,test_loss\n{}", String::from_iter(rows)),
        );
        desk.write("out/contacts.csv", "a,b,contacts\n0,1,7\n1,2,2\n");
        let page = report_html(desk.path("out")).unwrap();
        assert_eq!(figures(&page)[6..9], ["node-training-loss", "contacts", "partition"]);
        assert!(page.contains(legend) && page.contains(contacts), "{nodes}");
        fs::remove_dir_all(desk.path("out")).unwrap();
    }
}
