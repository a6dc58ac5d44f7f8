//! Personal layers, whose parameters train like any others but stay with their client.
//!
//! They lie after all the shared ones. So whatever a federation sends or corrects is the start of a vector.

use core::ops::Range;

use super::{Model, Node};
use crate::layer::Role;

impl<'a> Model<'a> {
    /// The number of trained parameters that a federation shares. They come first.
    pub const fn shared_len(&self) -> usize {
        self.trained_len() - self.personal_len()
    }

    /// The number of trained parameters in [personal](crate::Layer::personal) layers. They come last.
    #[inline(always)]
    pub const fn personal_len(&self) -> usize {
        if self.has_personal_layers() { Lens::of(self.nodes, self.span).personal } else { 0 }
    }

    /// A stage answers for its whole model.
    #[inline(always)]
    pub(super) const fn has_personal_layers(&self) -> bool {
        cfg!(feature = "personal") && self.has_personal_layers
    }

    /// Where the shared and the personal parameters of a [stage](Self::stage) lie among those of its whole model.
    #[doc(hidden)] // For the runtime's pipelines.
    pub fn ranges_in_whole(&self) -> [Range<usize>; 2] {
        let before = Lens::of(self.nodes, [0, self.span[0]]);
        let own = Lens::of(self.nodes, self.span);
        let personal_start = Lens::of(self.nodes, [0, self.nodes.len()]).shared + before.personal;
        [before.shared..before.shared + own.shared, personal_start..personal_start + own.personal]
    }

    /// Where a trained node's parameters start, in a model that has personal layers.
    #[inline(never)]
    pub(super) fn start_beside_personal(&self, node: &Node) -> usize {
        if self.span == [self.plan.totals.inputs, self.nodes.len()] {
            return node.trained_start;
        }
        let [shared, personal] = self.ranges_in_whole();
        if node.role.is_personal() {
            shared.len() + (node.trained_start - personal.start)
        } else {
            node.trained_start - shared.start
        }
    }

    /// The nodes that are not frozen, in the order in which their parameters lie.
    #[inline(always)]
    pub(super) fn trained_nodes(&self) -> impl Iterator<Item = &'a Node> + use<'a> {
        let nodes = self.steps().map(|(_, node)| node);
        let shared = nodes.clone().filter(|node| node.role == Role::Shared);
        #[cfg(feature = "personal")]
        return shared.chain(nodes.filter(|node| node.role.is_personal()));
        #[cfg(not(feature = "personal"))]
        shared
    }
}

/// The trained parameters of some nodes.
pub(super) struct Lens {
    pub shared: usize,
    pub personal: usize,
}

impl Lens {
    #[inline(never)]
    pub const fn of(nodes: &[Node], [mut index, end]: [usize; 2]) -> Self {
        let mut lens = Self { shared: 0, personal: 0 };
        while index < end {
            *lens.of_role(nodes[index].role) += nodes[index].trained_len();
            index += 1;
        }
        lens
    }

    pub const fn total(&self) -> usize {
        self.shared + self.personal
    }

    const fn of_role(&mut self, role: Role) -> &mut usize {
        if role.is_personal() { &mut self.personal } else { &mut self.shared }
    }
}

/// Moves the personal parameters of resolved nodes behind the shared ones. Only nodes that have some stay personal.
pub(super) const fn put_last(nodes: &mut [Node]) {
    let mut next = Lens { shared: 0, personal: Lens::of(nodes, [0, nodes.len()]).shared };
    let mut index = 0;
    while index < nodes.len() {
        let node = &mut nodes[index];
        if node.role.is_personal() && node.parameters == 0 {
            node.role = Role::Shared;
        }
        let start = next.of_role(node.role);
        node.trained_start = *start;
        *start += node.trained_len();
        index += 1;
    }
}
