//! Which operations of a pass must wait for which. The first writes the header, so all others wait for it.

use super::Operation;

/// For each operation, the earlier ones that it waits for, without those that another of them waits for already.
pub(crate) fn needs(operations: &[Operation]) -> Vec<Vec<usize>> {
    let mut all_needs = Vec::new();
    // Whether each operation waits for each earlier one, directly or not.
    let mut follows: Vec<Vec<bool>> = Vec::new();
    for (index, operation) in operations.iter().enumerate() {
        let mut needs = Vec::new();
        let mut is_awaited = vec![false; index];
        for earlier in (0..index).rev() {
            if !is_awaited[earlier] && (earlier == 0 || operation.conflicts_with(&operations[earlier])) {
                needs.push(earlier);
                is_awaited.iter_mut().zip(&follows[earlier]).for_each(|(own, theirs)| *own |= theirs);
                is_awaited[earlier] = true;
            }
        }
        all_needs.push(needs);
        follows.push(is_awaited);
    }
    all_needs
}

/// The operations in groups that need nothing of each other. Each comes as late as it can, so that the weights'
/// gradients, whose few long chains leave most threads idle, run side by side.
pub(super) fn levels(operations: &[Operation]) -> Vec<Vec<&Operation>> {
    let mut levels_after = vec![0; operations.len()];
    for (index, needs) in needs(operations).iter().enumerate().rev() {
        for &earlier in needs {
            levels_after[earlier] = levels_after[earlier].max(levels_after[index] + 1);
        }
    }
    let mut levels = vec![Vec::new(); levels_after.first().map_or(0, |after| after + 1)];
    for (operation, after) in operations.iter().zip(levels_after) {
        levels[after].push(operation);
    }
    levels.reverse();
    levels
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::{Region, Writes, parameters};

    fn copy(kernel: &'static str, to: usize, from: usize) -> Operation {
        let region = |start| Region { start, len: 10, width: 10, is_frozen: false };
        Operation::on_rows(kernel, 10, parameters![Writes(region(to)), region(from)])
    }

    #[test]
    fn an_operation_waits_for_writers_of_what_it_touches_and_readers_of_what_it_writes() {
        let operations =
            [copy("first", 90, 90), copy("a", 10, 0), copy("b", 20, 0), copy("c", 30, 5), copy("d", 0, 40)];
        assert_eq!(needs(&operations), [vec![], vec![0], vec![0], vec![1], vec![3, 2]]);
        let names = |level: Vec<&Operation>| Vec::from_iter(level.iter().map(|operation| operation.kernel));
        assert!(levels(&operations).into_iter().map(names).eq([&["first"][..], &["a"], &["b", "c"], &["d"]]));
    }
}
