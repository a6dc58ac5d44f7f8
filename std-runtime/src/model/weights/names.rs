//! The names that other programs give tensors, where they differ from a model's.

use std::collections::HashSet;

use super::Tensors;

/// The most wrappers, one around another, whose names are dropped.
const MAX_WRAPPERS: usize = 16;

/// Whether this is the count that PyTorch saves with each batch norm. No output depends on it.
pub(super) fn is_batch_count(name: &str) -> bool {
    name.rsplit('.').next() == Some("num_batches_tracked")
}

impl Tensors {
    /// Drops what wrappers such as `DataParallel` put before every name, as far as that brings the names nearer to
    /// those of `layout`. It gives what it dropped.
    pub(crate) fn drop_prefix(&mut self, layout: &[(String, Vec<usize>)]) -> Option<String> {
        let wanted: HashSet<&str> = layout.iter().map(|(name, _)| name.as_str()).collect();
        let matches =
            |prefix: &&str| self.arrays.keys().filter(|name| wanted.contains(&name[prefix.len()..])).count();
        let (first, _) = self.arrays.first()?;
        let prefixes = first.match_indices('.').take(MAX_WRAPPERS).map(|(at, _)| &first[..=at]);
        let shared = prefixes.take_while(|prefix| self.arrays.keys().all(|name| name.starts_with(prefix)));
        // Of those that do equally well, the shortest comes first.
        let best = std::iter::once("").chain(shared).min_by_key(|prefix| std::cmp::Reverse(matches(prefix)));
        let prefix = best.filter(|prefix| !prefix.is_empty())?.to_owned();
        self.arrays =
            self.arrays.drain(..).map(|(name, array)| (name[prefix.len()..].into(), array)).collect();
        Some(prefix)
    }

    /// Leaves out every tensor of the layers that those of `last` belong to. `before` other tensors come first.
    pub(crate) fn leave_out(&mut self, before: usize, last: &[(String, Vec<usize>)]) {
        if self.unnamed {
            let len = self.arrays.len();
            self.arrays.drain(len.min(before)..len.min(before + last.len()));
            return;
        }
        let layers: HashSet<&str> = last.iter().map(|(name, _)| layer_of(name)).collect();
        self.arrays.retain(|name, _| !layers.contains(layer_of(name)));
    }
}

fn layer_of(tensor: &str) -> &str {
    tensor.rsplit_once('.').map_or("", |(layer, _)| layer)
}
