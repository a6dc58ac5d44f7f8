//! The end of each client's rows, held out for each label.

use std::collections::HashMap;

use super::{Cut, Dealing, Role, Split, Whole, count};
use crate::data::partition::{Clients, Partition};
use crate::data::samples::Windows;
use crate::data::{DataError, Dataset, Result};

/// Deals all rows to their clients, and then cuts.
pub(super) fn split(
    whole: &Whole,
    overlapping: Option<&Windows>,
    cuts: &[Cut],
    seed: u64,
    notes: &mut Vec<String>,
) -> Result<Split> {
    let Dealing { partition, count: dealt_count } = whole.dealing;
    if partition == Partition::ByColumn && whole.rows.owners().is_none() {
        let problem = "\"each_client\" needs clients, but the data names none; set data.client";
        return Err(DataError::setting("data.hold_out", problem));
    }
    let clients = partition.assign(whole.rows, dealt_count, seed)?;
    let client_of_row = clients.owners();

    // Central training is a baseline, so it is scored on the rows that the data's own clients would hold out.
    let people = whole.rows.owners().filter(|_| clients.len() == 1).unwrap_or(&client_of_row);
    let roles = cut_ends(people, whole.rows.classes(), overlapping, cuts)?;
    let dropped = count(&roles, Role::Dropped);
    if dropped > 0 {
        notes.push(format!("dropped {dropped} of {} windows, which overlap held-out ones", roles.len()));
    }

    let holders_of = |role| {
        let rows = client_of_row.iter().zip(&roles).filter(|&(_, &other)| other == role);
        Clients::new(&Vec::from_iter(rows.map(|(&client, _)| client)), clients.len())
    };
    let test = match whole.test_file {
        Some(file) => holders_of_test_file(whole, file, clients.len(), notes)?,
        None => holders_of(Role::Test),
    };
    let all = clients.holders().count();
    let untested = all - test.holders().count();
    if (1..all).contains(&untested) {
        notes.push(format!("{untested} of {all} clients have no test rows, and so no personal score"));
    }
    Ok(Split {
        train_of_clients: Some(holders_of(Role::Train)),
        test_of_clients: Some(test),
        ..Split::of(roles)
    })
}

fn cut_ends(
    people: &[u32],
    classes: Option<&[u32]>,
    overlapping: Option<&Windows>,
    cuts: &[Cut],
) -> Result<Vec<Role>> {
    // A series is one person's rows of one label, in file order.
    let series_of = |&row: &u32| (people[row as usize], classes.map_or(0, |classes| classes[row as usize]));
    let mut order = Vec::from_iter(0..people.len() as u32);
    order.sort_by_key(series_of);
    let all_series = || order.chunk_by(|a, b| series_of(a) == series_of(b));

    // The first row of each is kept to train on, so nothing that overlaps it can be held out.
    let mut is_kept = vec![false; people.len()];
    all_series().for_each(|series| is_kept[series[0] as usize] = true);
    let is_kept = with_neighbours(is_kept, overlapping);

    let mut roles = vec![Role::Train; people.len()];
    for cut in cuts {
        let mut is_held = vec![false; people.len()];
        for series in all_series() {
            let left = series.iter().map(|&row| row as usize).filter(|&row| roles[row] == Role::Train);
            for row in left.rev().take(cut.share_of(series.len())) {
                is_held[row] = !is_kept[row];
            }
        }
        if !is_held.contains(&true) {
            return Err(cut.refusal(format!(
                "but under data.hold_out = \"each_client\" no client has enough rows of one label to give the {} set \
                 any; raise it, or use fewer clients",
                cut.name
            )));
        }
        let is_touched = with_neighbours(is_held.clone(), overlapping);
        for (row, role) in roles.iter_mut().enumerate().filter(|&(row, _)| is_touched[row]) {
            *role = if is_held[row] { cut.role } else { Role::Dropped };
        }
    }
    Ok(roles)
}

/// Also marks each window that overlaps a marked one, whichever client holds it.
fn with_neighbours(marked: Vec<bool>, overlapping: Option<&Windows>) -> Vec<bool> {
    let Some(Windows { length, first_rows, .. }) = overlapping else { return marked };
    let mut widened = marked.clone();
    let mut sweep = |windows: &mut dyn Iterator<Item = usize>| {
        let mut last_marked = None;
        for window in windows {
            if marked[window] {
                last_marked = Some(first_rows[window]);
            }
            widened[window] |=
                last_marked.is_some_and(|row| row.abs_diff(first_rows[window]) < *length as u64);
        }
    };
    sweep(&mut (0..marked.len()));
    sweep(&mut (0..marked.len()).rev());
    widened
}

/// A test file's rows go to the training clients of the same names.
fn holders_of_test_file(
    whole: &Whole,
    test: &Dataset,
    clients: usize,
    notes: &mut Vec<String>,
) -> Result<Clients> {
    let refusal = |problem| {
        let rule = "\"each_client\" scores each client on its own rows of data.test";
        Err(DataError::setting("data.hold_out", format!("{rule}, but {problem}")))
    };
    let names = whole.rows.owner_names().filter(|_| whole.dealing.partition == Partition::ByColumn);
    let (names, owners) = match (names, &test.owners) {
        (Some(names), Some(owners)) => (names, owners),
        _ if clients == 1 => return Ok(Clients::new(&vec![0; test.len()], 1)),
        _ => return refusal("the two files do not both name their clients; name them, or remove data.test"),
    };

    let numbers: HashMap<&String, u32> = names.iter().zip(0..).collect();
    let nobody = clients as u32;
    let client_of_owner =
        Vec::from_iter(owners.names.iter().map(|name| *numbers.get(name).unwrap_or(&nobody)));
    let holders = Vec::from_iter(owners.codes.iter().map(|&owner| client_of_owner[owner as usize]));
    let strays = holders.iter().filter(|&&holder| holder == nobody).count();
    if strays == test.len() {
        return refusal("that file names none of the training clients; remove one of the two keys");
    }
    if strays > 0 {
        notes.push(format!(
            "{strays} of {} test rows belong to no training client, and count in no personal score",
            test.len()
        ));
    }
    Ok(Clients::new(&holders, clients + 1).without_last())
}
