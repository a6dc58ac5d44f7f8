//! `clients.csv` and `report.html`.

use std::fmt::Write;
use std::fs;

use fedkern_runtime::output::report_html;
use serde_json::{Value, json};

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
        writeln!(metrics, "{},1.{row},2.{row},0.{row},1,0,8,8,0.1,2.5,,,,,", row + 1).unwrap();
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
                |round: u32, value: &str| format!("{round},{value},{value},{value},1,0,0,0,0.1,{value},,,,,");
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
        figures(&page)[9..13],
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
        assert_eq!(figures(&page)[7..10], ["node-training-loss", "contacts", "partition"]);
        assert!(page.contains(legend) && page.contains(contacts), "{nodes}");
        fs::remove_dir_all(desk.path("out")).unwrap();
    }
}

/// The text of each cell in each row of the page's `index`th table, and whether that row is marked.
fn table(page: &str, index: usize) -> Vec<(Vec<String>, bool)> {
    let html = page.split("<table>").nth(index + 1).unwrap().split_once("</table>").unwrap().0;
    let row = |html: &str| {
        let texts = html.split('<').filter_map(|piece| Some(piece.split_once('>')?.1.trim().to_owned()));
        (texts.filter(|text| !text.is_empty()).collect(), html.starts_with(" class=\"marked\""))
    };
    html.split("<tr").skip(1).map(row).collect()
}

fn lines(page: &str, index: usize) -> Vec<String> {
    table(page, index).into_iter().map(|(cells, _)| cells.join(" ")).collect()
}

fn percent(share: &Value) -> String {
    format!("{:.2}%", 100.0 * share.as_f64().unwrap())
}

/// Scores in which class c is right c + 1 times and once taken for the next, and each client beats the next one.
fn made_up_scores(labels: &[String], clients: &[String]) -> Value {
    let row = |class: usize| {
        let mut row = vec![0; labels.len()];
        row[class] = class + 1;
        row[(class + 1) % labels.len()] = 1;
        row
    };
    let class = |(class, label): (usize, &String)| {
        let share = (class + 1) as f64 / (class + 2) as f64;
        json!({ "label": label, "samples": class + 2, "precision": share, "recall": share, "f1": share })
    };
    let client = |(client, name): (usize, &String)| json!({ "name": name, "samples": 5, "loss": 1.0, "accuracy": 1.0 - client as f64 / clients.len() as f64 });
    json!({
        "samples": 9,
        "confusion": Vec::from_iter((0..labels.len()).map(row)),
        "classes": labels,
        "per_class": Vec::from_iter(labels.iter().enumerate().map(class)),
        "clients": Vec::from_iter(clients.iter().enumerate().map(client)),
    })
}

fn numbered(stem: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{stem}{number}")).collect()
}

fn page_with(desk: &Desk, scores: &Value) -> String {
    desk.write("out/evaluation.json", scores.to_string());
    report_html(desk.path("out")).unwrap()
}

/// Twelve owners, of whom the odd ones give each x the other label.
fn run_on_two_tastes(desk: &Desk, keys: &str) -> Value {
    let row = |row: usize| {
        let owner = row % 12;
        let x = (row * 7 % 19) as f64 - 9.5;
        format!("{x},=p{owner},{}\n", ["no", "yes"][usize::from((x > 0.0) == owner.is_multiple_of(2))])
    };
    desk.write("rows.csv", format!("x,owner,label\n{}", String::from_iter((0..480).map(row))));
    let model = "model.layers = [{ type = 'linear', out = 2 }]";
    desk.write(
        "it.toml",
        format!("rounds = 4\n{model}\ndata.train = 'rows.csv'\ndata.client = 'owner'\n{keys}"),
    );
    desk.ok(&["run", "it.toml", "--out", "out"]);
    desk.summary("out")
}

#[test]
fn the_matrix_has_a_row_for_each_true_class_and_the_worst_tenth_of_the_clients_is_marked() {
    let desk = Desk::new();
    desk.run("out", &[]);
    let page = page_with(&desk, &made_up_scores(&numbered("c", 3), &numbered("p", 11)));
    assert_eq!(lines(&page, 0), ["True Predicted", "c0 c1 c2", "c0 1 1 0", "c1 0 2 1", "c2 1 0 3"]);
    assert_eq!(lines(&page, 1)[..2], ["Class Samples Precision Recall F1", "c0 2 50.00% 50.00% 50.00%"]);
    assert_eq!(
        lines(&page, 2)[..3],
        ["Client Samples Accuracy Loss", "p10 5 9.09% 1.0000", "p9 5 18.18% 1.0000"]
    );
    let marked = table(&page, 2).into_iter().filter(|(_, is_marked)| *is_marked);
    assert!(marked.map(|(cells, _)| cells[0].clone()).eq(["p10", "p9"]));
    assert!(figures(&page).contains(&"client-test-scores"));
}

#[test]
fn a_run_shows_its_own_scores_and_says_what_they_were_measured_on() {
    let desk = Desk::new();
    let summary = run_on_two_tastes(&desk, "data.held_out_clients = ['=p3', '=p4']");
    let page = desk.read("out/report.html");
    for key in ["test_accuracy", "test_macro_f1", "worst_tenth_accuracy"] {
        assert!(page.contains(&format!("<dd>{}</dd>", percent(&summary[key]))), "{key}");
    }
    assert!(page.contains("the 80 samples of 2 clients that took no part in training"));
    let scores: Value = serde_json::from_str(&desk.read("out/evaluation.json")).unwrap();
    let yes = &scores["confusion"][1];
    assert_eq!(lines(&page, 0)[3], format!("yes {} {}", yes[0], yes[1]));
    assert_eq!(lines(&page, 2).len(), 3);
}

#[test]
fn a_clients_own_model_stands_beside_the_global_one() {
    let desk = Desk::new();
    let summary =
        run_on_two_tastes(&desk, "data.hold_out = 'each_client'\npersonalize = { epochs = 5, lr = 0.5 }");
    let page = desk.read("out/report.html");
    assert!(
        page.contains(&format!("Personal accuracy</dt>\n<dd>{}", percent(&summary["personal_accuracy"])))
    );
    let rows = table(&page, 2);
    assert_eq!(rows[0].0, ["Client", "Samples", "Accuracy", "Global model", "Macro F1"]);
    let scores: Value = serde_json::from_str(&desk.read("out/evaluation.json")).unwrap();
    let clients = desk.read("out/clients.csv");
    let clients = cells(&clients);
    let personal = clients[0].iter().position(|&name| name == "personal_accuracy").unwrap();
    assert_eq!(rows.len(), 13);
    for (global, own) in scores["clients"].as_array().unwrap().iter().zip(&clients[1..]) {
        let (row, _) = rows.iter().find(|(row, _)| row[0] == global["name"]).unwrap();
        assert_eq!(row[2..4], [percent(&own[personal].parse().unwrap()), percent(&global["accuracy"])]);
    }

    // Without personal parts the two are one.
    let desk = Desk::new();
    run_on_two_tastes(&desk, "data.hold_out = 'each_client'");
    assert_eq!(lines(&desk.read("out/report.html"), 2)[0], "Client Samples Accuracy Macro F1 Loss");
}

#[test]
fn the_best_round_is_marked() {
    let desk = Desk::new();
    let summary = run_on_two_tastes(&desk, "keep = 'best'\ndata.validation_fraction = 0.2");
    let page = desk.read("out/report.html");
    assert!(page.contains(&format!("Best round</dt>\n<dd>{}</dd>", summary["best_round"])));
    assert!(page.contains("Validation loss. Dashed: the best round."));
}

#[test]
fn a_regression_ranks_its_clients_by_their_errors() {
    let desk = Desk::new();
    desk.write("rows.csv", format!("x,owner,label\n{}", "0,near,1\n0,far,90\n0,between,30\n".repeat(20)));
    let model = "model = { loss = 'mse', layers = [{ type = 'linear', out = 1 }] }";
    let data = "data = { train = 'rows.csv', client = 'owner', test_fraction = 0.5 }";
    desk.write("it.toml", format!("rounds = 1\nlocal.lr = 0.001\n{model}\n{data}"));
    desk.ok(&["run", "it.toml", "--out", "out"]);
    let page = desk.read("out/report.html");
    assert!(table(&page, 0).iter().map(|(cells, _)| &cells[0]).eq(["Client", "far", "between", "near"]));
    assert!(page.contains("Test MAE") && !page.contains("Classes") && !page.contains("accuracy"));
}

#[test]
fn scores_of_many_classes_and_clients_stay_small_and_their_names_stay_text() {
    let desk = Desk::new();
    desk.run("out", &[]);
    let page = page_with(&desk, &made_up_scores(&numbered("<b>", 1000), &numbered("<b>", 10_000)));
    assert!(figures(&page).contains(&"confusion") && page.contains("in blocks of 25"));
    assert!(page.contains("The worst tenth, 1,000 clients, is marked.") && page.contains("&lt;b&gt;9999<"));
    assert!(!page.contains("<b>") && page.len() < 700_000, "{}", page.len());

    let long = numbered(&"\"><b>\u{202e}".repeat(5000), 2);
    let page = page_with(&desk, &made_up_scores(&long, &long));
    assert!(!page.contains("<b>") && !page.contains('\u{202e}') && page.len() < 150_000, "{}", page.len());
    assert!(table(&page, 1)[2].0[0].ends_with('1'), "the ends tell long names apart");
}

#[test]
fn a_folder_without_scores_still_has_its_page() {
    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/stored/0.1");
    for run in ["fedavg", "gossip", "fleet"] {
        let page = report_html(format!("{stored}/{run}")).unwrap();
        assert!(figures(&page).contains(&"training-loss-by-round") && !page.contains("<table>"), "{run}");
    }
    let desk = Desk::new();
    desk.run("out", &["--set", "data.test_fraction=0"]);
    assert!(desk.read("out/report.html").contains("No test set was scored"));
}

#[test]
fn scores_that_are_damaged_are_refused_and_those_past_the_limit_are_left_out() {
    let desk = Desk::new();
    desk.run("out", &[]);
    let mut scores = made_up_scores(&numbered("c", 2), &[]);
    scores["confusion"][1] = json!([1]);
    for (text, cause) in [(scores.to_string(), "each of the 2 classes"), ("{\"samples\"".into(), "EOF")] {
        desk.write("out/evaluation.json", text);
        let error = report_html(desk.path("out")).unwrap_err().to_string();
        assert!(error.contains("evaluation.json") && error.contains(cause), "{error}");
    }
    fs::File::create(desk.path("out/evaluation.json")).unwrap().set_len((256 << 20) + 1).unwrap();
    let page = report_html(desk.path("out")).unwrap();
    assert!(page.contains("leaves out evaluation.json, as it is longer than the limit"));
}
