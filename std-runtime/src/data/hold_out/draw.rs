//! Rows, recordings or clients, held out at random.

use std::collections::HashMap;

use fedkern::{Purpose, Stream};

use super::{Cut, Role, count};
use crate::base::{clipped, listed};
use crate::data::categories::{Categories, canonical};
use crate::data::samples::Windows;
use crate::data::{DataError, Result};

pub(super) fn rows(len: usize, cuts: &[Cut], seed: u64) -> Result<Vec<Role>> {
    let mut roles = vec![Role::Train; len];
    draw_by_count(&mut roles, "rows", cuts, seed)?;
    Ok(roles)
}

/// The `named` clients are the test set, if there are any.
pub(super) fn clients(owners: &Categories, named: &[String], cuts: &[Cut], seed: u64) -> Result<Vec<Role>> {
    let refusal = |problem| DataError::setting("data.held_out_clients", problem);
    let numbers: HashMap<&str, usize> = owners.names.iter().map(String::as_str).zip(0..).collect();
    let mut roles = vec![Role::Train; owners.names.len()];
    for name in named {
        let Some(&client) = numbers.get(canonical(name).as_str()) else {
            let known = listed(&owners.names);
            return Err(refusal(format!("names {:?}, but the clients are {known}", clipped(name))));
        };
        roles[client] = Role::Test;
    }
    if !roles.contains(&Role::Train) {
        return Err(refusal("names every client, which leaves none to train".into()));
    }
    draw_by_count(&mut roles, "clients", cuts, seed)?;
    Ok(owners.codes.iter().map(|&client| roles[client as usize]).collect())
}

pub(super) fn stratified(classes: &[u32], cuts: &[Cut], seed: u64) -> Result<Vec<Role>> {
    let pieces = Vec::from_iter(classes.iter().map(|&class| Piece { class, rows: 1 }));
    draw_by_size(&pieces, cuts, seed).map_err(|cut| {
        cut.refusal(
            "but no class has a row to spare, since each keeps one to train on; set data.hold_out = \"rows\"",
        )
    })
}

/// Whole recordings, so that windows which overlap stay together. With `classes`, each class gives its own share.
pub(super) fn recordings(
    windows: &Windows,
    classes: Option<&[u32]>,
    cuts: &[Cut],
    seed: u64,
) -> Result<Vec<Role>> {
    let mut pieces = Vec::new();
    let mut first = 0;
    for recording in windows.recordings.chunk_by(|a, b| a == b) {
        pieces
            .push(Piece { class: classes.map_or(0, |classes| classes[first]), rows: recording.len() as u32 });
        first += recording.len();
    }
    let roles = draw_by_size(&pieces, cuts, seed).map_err(|cut| {
        let keeper = if classes.is_some() { "each class" } else { "the training set" };
        cut.refusal(format!(
            "but windows that overlap are held out by whole recordings, and there are too few: {} in all, of which \
             {keeper} keeps one; set data.hold_out = \"each_client\", or data.hop to data.window",
            pieces.len()
        ))
    })?;
    let windows_of = |(piece, role): (&Piece, Role)| std::iter::repeat_n(role, piece.rows as usize);
    Ok(pieces.iter().zip(roles).flat_map(windows_of).collect())
}

fn shuffled(len: usize, seed: u64) -> impl Iterator<Item = usize> {
    Stream::new(seed, Purpose::Holdout, 0, 0).permutation(len as u32, 0).iter().map(|index| index as usize)
}

/// Gives each cut its share of `things`, at least one, from those that are not held out yet.
fn draw_by_count(roles: &mut [Role], things: &str, cuts: &[Cut], seed: u64) -> Result<()> {
    let all = roles.len();
    let mut order = shuffled(all, seed);
    for cut in cuts {
        let mut wanted = cut.share_of(all).max(1);
        if wanted >= count(roles, Role::Train) {
            return Err(cut.refusal(format!("which leaves none of the {all} {things} to train on")));
        }
        while wanted > 0
            && let Some(index) = order.next()
        {
            if roles[index] == Role::Train {
                roles[index] = cut.role;
                wanted -= 1;
            }
        }
    }
    Ok(())
}

/// Rows that go to one set together.
struct Piece {
    class: u32,
    rows: u32,
}

/// Gives each cut its share of each class's rows, or fails with the first that gets nothing at all.
fn draw_by_size(pieces: &[Piece], cuts: &[Cut], seed: u64) -> std::result::Result<Vec<Role>, Cut> {
    let class_of = |&piece: &u32| pieces[piece as usize].class;
    let mut order = Vec::from_iter(shuffled(pieces.len(), seed).map(|piece| piece as u32));
    order.sort_by_key(class_of);

    let mut roles = vec![Role::Train; pieces.len()];
    for &cut in cuts {
        for class in order.chunk_by(|a, b| class_of(a) == class_of(b)) {
            draw_from_class(pieces, class, cut, &mut roles);
        }
        if !roles.contains(&cut.role) {
            return Err(cut);
        }
    }
    Ok(roles)
}

/// Takes each piece that still fits into the cut's share, and then the smallest other if that comes nearer. The cut
/// gets at least one piece, unless that is the last to train on.
fn draw_from_class(pieces: &[Piece], order: &[u32], cut: Cut, roles: &mut [Role]) {
    let size = |piece: usize| pieces[piece].rows as usize;
    let order = || order.iter().map(|&piece| piece as usize);
    let wanted = cut.share_of(order().map(size).sum());
    let mut left = order().filter(|&piece| roles[piece] == Role::Train).count();
    let mut taken = 0;
    for piece in order() {
        if left > 1 && roles[piece] == Role::Train && taken + size(piece) <= wanted {
            roles[piece] = cut.role;
            taken += size(piece);
            left -= 1;
        }
    }
    let smallest = order().filter(|&piece| roles[piece] == Role::Train).min_by_key(|&piece| size(piece));
    if let Some(piece) = smallest
        && left > 1
        && (taken == 0 || size(piece) < 2 * (wanted - taken))
    {
        roles[piece] = cut.role;
    }
}
