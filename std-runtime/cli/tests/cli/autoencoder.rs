//! `data.target = "input"`.

use crate::Desk;
use crate::from::{CLASSES, table};

const EXPERIMENT: &str = "rounds = 3\nlocal.lr = 0.001\ndata = { train = 'train.csv', target = 'input' }
model.layers = [{ type = 'linear', out = 2 }, { type = 'linear', out = 3 }]";

fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("train.csv", table(&CLASSES, "abc"));
    desk.write("it.toml", EXPERIMENT);
    desk
}

#[test]
fn it_trains_as_a_regression_on_its_own_unscaled_columns() {
    let desk = desk();
    let notes = desk.train("it.toml", "own", &[]);
    assert!(notes.contains("left out the column \"label\""), "{notes}");

    let twice = |line: &str| format!("{0},{0}\n", line.rsplit_once(',').unwrap().0);
    let rows = String::from_iter(desk.read("train.csv").lines().skip(1).map(twice));
    desk.write("twice.csv", format!("a,b,c,x,y,z\n{rows}"));
    let labelled = ["data.train=twice.csv", "data.label=['x','y','z']"];
    desk.train("it.toml", "copied", &[&labelled[..], &["data.target=label", "model.loss=mse"]].concat());
    desk.train("it.toml", "named", &labelled);
    desk.train("own/experiment.toml", "again", &[]);
    for run in ["copied", "named", "again"] {
        assert_eq!(desk.summary(run)["digest"], desk.summary("own")["digest"], "{run}");
        assert_eq!(desk.summary(run)["test_loss"], desk.summary("own")["test_loss"], "{run}");
    }
}

#[test]
fn predict_gives_each_rows_error_and_so_does_a_model_that_starts_from_it() {
    let desk = desk();
    desk.train("it.toml", "own", &[]);
    desk.write("new.csv", "c,b,a\n3,2,1\n100,150,100\n");
    let printed = desk.ok(&["predict", "own", "new.csv"]);
    let lines = printed.strip_prefix("error,output_0,output_1,output_2\n").unwrap().lines();
    assert_eq!(lines.clone().count(), 2);
    for (line, sample) in lines.zip([[1.0, 2.0, 3.0], [100.0, 150.0, 100.0]]) {
        let cells = Vec::from_iter(line.split(',').map(|cell| cell.parse::<f64>().unwrap()));
        let squares = cells[1..].iter().zip(sample).map(|(output, value)| (output - value).powi(2));
        assert!((cells[0] / (squares.sum::<f64>() / 3.0) - 1.0).abs() < 1e-5, "{printed}");
    }

    desk.write("from.toml", "rounds = 1\nlocal.lr = 0\ndata.train = 'train.csv'\nmodel.from = 'own'");
    desk.train("from.toml", "next", &[]);
    assert_eq!(desk.ok(&["predict", "next", "new.csv"]), printed);
}

#[test]
fn a_new_head_on_it_gives_logits_for_cross_entropy() {
    let desk = desk();
    let squashed =
        "model.layers=[{ type = 'linear', out = 2 }, { type = 'linear', out = 3 }, { type = 'sigmoid' }]";
    desk.train("it.toml", "own", &[squashed]);
    desk.write("from.toml", "rounds = 1\ndata.train = 'train.csv'\nmodel = { from = 'own', outputs = 4 }");
    let notes = desk.train("from.toml", "next", &[]);
    assert!(notes.contains("activation is dropped"), "{notes}");
    assert!(desk.read("next/experiment.toml").contains("cross_entropy"));
    assert!(!desk.ok(&["inspect", "next"]).contains("sigmoid"));
}

#[test]
fn what_needs_labels_or_another_width_is_refused() {
    let desk = desk();
    desk.assert_refused("it.toml", &["model.loss=cross_entropy"], &["`model.loss`", "mse"]);
    desk.assert_refused("it.toml", &["model.layers.1.out=4"], &["`data.target`", "[3]", "[4]"]);
    desk.assert_refused("it.toml", &["clients.partition=dirichlet"], &["needs classes"]);
    desk.assert_refused("it.toml", &["data.label=kind"], &["no column \"kind\""]);
}
