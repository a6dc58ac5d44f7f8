//! Class weights and the schedule of the rate.

use crate::Desk;

const EXPERIMENT: &str = "
    rounds = 4
    data = { train = 'rows.csv', test = 'rows.csv', normalize = 'none' }
    clients.count = 1
    algorithm.name = 'fedavg'
    model.layers = [{ type = 'linear', out = 2 }]
    local = { lr = 0.5, epochs = 50, batch = 10 }
";
const BINARY: [&str; 2] = ["model.loss=bce_with_logits", "model.layers.0.out=1"];

impl Desk {
    /// Ten rows that nothing tells apart, of which one has the second label.
    fn with_a_rare_class([common, rare]: [&str; 2]) -> Self {
        let desk = Self::new();
        desk.write("e.toml", EXPERIMENT);
        desk.write("rows.csv", format!("x,label\n{}0,{rare}\n", format!("0,{common}\n").repeat(9)));
        desk
    }
}

fn run_with<'a>(settings: &[&'a str]) -> Vec<&'a str> {
    let settings = settings.iter().flat_map(|&setting| ["--set", setting]);
    ["run", "e.toml", "--out", "out"].into_iter().chain(settings).collect()
}

#[test]
fn the_model_learns_the_weighted_shares_and_its_test_loss_is_unweighted() {
    let cases = [("[1, 1]", 0.1), ("balanced", 0.5), ("[0.5, 3]", 3.0 / (4.5 + 3.0))];
    for ((weights, rare_share), model) in
        cases.into_iter().flat_map(|case| [(case, &[][..]), (case, &BINARY)])
    {
        let desk = Desk::with_a_rare_class(["rest", "trip"]);
        desk.ok(&run_with(&[model, &[&format!("local.class_weights={weights}")]].concat()));
        let expected = -(0.9 * f64::ln(1.0 - rare_share) + 0.1 * f64::ln(rare_share));
        let test_loss = desk.summary("out")["test_loss"].as_f64().unwrap();
        assert!((test_loss - expected).abs() < 1e-3, "{weights}, {model:?}: {test_loss}, not {expected}");
    }
}

#[test]
fn a_cosine_over_two_rounds_halves_the_rate() {
    let digest = |setting| {
        let desk = Desk::with_a_rare_class(["0", "1"]);
        desk.ok(&run_with(&["rounds=2", "local.epochs=1", setting]));
        desk.summary("out")["digest"].clone()
    };
    let cosine = digest("local.schedule=cosine");
    assert_eq!(cosine, digest("local.lr_decay=0.5"));
    assert_ne!(cosine, digest("local.schedule=constant"));
}

#[test]
fn weights_that_cannot_apply_are_refused_by_name_before_any_folder_is_made() {
    let balanced = "local.class_weights=balanced";
    let three = "local.class_weights=[1, 2, 3]";
    let words = ["rest", "trip"];
    for (labels, settings, reason) in [
        (words, &[three][..], "2 classes, not 3; the classes are"),
        (words, &[three, BINARY[0], BINARY[1]], "2 classes, not 3"),
        (words, &[balanced, BINARY[0]], "it needs one output"),
        (["0", "1"], &[balanced, "model.loss=mse", BINARY[1]], "`model.loss` is mse"),
        (["0", "0.75"], &[balanced, BINARY[0], BINARY[1]], "a row has 0.75"),
    ] {
        let desk = Desk::with_a_rare_class(labels);
        let message = desk.fails(2, &run_with(settings));
        assert!(message.contains("`local.class_weights`") && message.contains(reason), "{message}");
        assert!(!desk.path("out").exists());
    }
}
