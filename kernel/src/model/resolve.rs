//! The first half of planning: checks a list of layers, and finds their shapes and parameters.

use super::node::{Branches, Node, Port, is_residual};
use super::{arrangement, personal};
use crate::error::{Error, Misfit, Result, check};
use crate::layer::{Footprint, Kind, Role};
use crate::tensor::cut::split_part;
use crate::{MAX_LEN, Shape};

/// What the layers so far add up to.
#[derive(Clone, Copy, Debug)]
pub(super) struct Totals {
    pub nodes: usize,
    pub inputs: usize,
    pub trained: usize,
    pub frozen: usize,
    pub scratch: usize,
}

struct Resolver<'a> {
    nodes: &'a mut [Node],
    totals: Totals,
    /// What the next layer gets.
    current: Port,
    /// The marker of the innermost open branch.
    branch: Option<usize>,
}

/// The nodes start as [`Node::unplanned`].
pub(super) const fn resolve(nodes: &mut [Node]) -> Result<Totals> {
    let count = nodes.len();
    let totals = Totals { nodes: 0, inputs: 0, trained: 0, frozen: 0, scratch: 0 };
    let mut resolver = Resolver { nodes, totals, current: Node::EMPTY.input, branch: None };
    while resolver.totals.nodes < count {
        let (index, input) = (resolver.totals.nodes, resolver.current.shape);
        if let Err(misfit) = resolver.add(index + 1 == count) {
            let input = if resolver.nodes[index].input.shape.rank() > 0 {
                resolver.nodes[index].input.shape
            } else {
                input
            };
            return Err(Error::Layer { index, kind: resolver.nodes[index].kind.name(), input, misfit });
        }
    }
    if cfg!(feature = "personal") {
        personal::put_last(resolver.nodes);
    }
    if count == 0 { Err(Error::NoParts { operation: "a model" }) } else { Ok(resolver.totals) }
}

impl Resolver<'_> {
    const fn add(&mut self, is_last: bool) -> Result<(), Misfit> {
        let index = self.totals.nodes;
        let own_role = self.nodes[index].role;
        let role_around = if let Some(branch) = self.branch { self.nodes[branch].role } else { Role::Shared };
        let node = &mut self.nodes[index];
        node.role = own_role.and(role_around);
        node.input = self.current;
        node.output = self.current;
        node.trained_start = self.totals.trained;
        node.frozen_start = self.totals.frozen;
        check!(node.kind.check_feature());
        check!(self.check_place(index, is_last));
        match self.nodes[index].kind {
            Kind::Input { shape, gradient } => check!(self.input(index, Port::new(shape, gradient))),
            Kind::Op(_) | Kind::Recurrent(_) => {
                let kind = &mut self.nodes[index].kind;
                if cfg!(any(feature = "conv", feature = "pool"))
                    && let Some(window) = kind.window_mut()
                {
                    window.fit(&self.current.shape);
                }
                if let Some(footprint) = kind.footprint(&self.current.shape) {
                    self.make_room(index, &check!(footprint));
                }
            }
            Kind::Map(map) => check!(map.check()),
            Kind::Flatten => self.nodes[index].output.shape = Shape::new([self.current.len()]),
            // They were refused above. Saying so keeps their code out of a firmware that plans at start-up.
            Kind::Reshape(_) if !cfg!(feature = "reshape") => {}
            Kind::Parallel | Kind::Residual | Kind::Branch { .. } | Kind::Join
                if !cfg!(feature = "parallel") => {}
            Kind::Reshape(shape) => check!(self.reshape(index, shape)),
            Kind::Parallel | Kind::Residual => {
                self.nodes[index].parent = if let Some(branch) = self.branch { branch as u16 } else { 0 };
            }
            Kind::Branch { slice } => check!(self.branch(index, slice, own_role)),
            Kind::Join => check!(self.join(index)),
            Kind::Misbuilt(rule) => return Err(Misfit::Rule(rule)),
        }
        if !matches!(self.nodes[index].kind, Kind::Input { .. }) {
            self.current = self.nodes[index].output;
        }
        self.totals.nodes += 1;
        if self.nodes[index].output.shape.is_empty() {
            Err(Misfit::Rule("it would have no outputs"))
        } else if self.current.shape.len() > MAX_LEN
            || self.totals.trained.saturating_add(self.totals.frozen) > MAX_LEN
        {
            Err(Misfit::TooLarge)
        } else if is_last && (self.branch.is_some() || self.nodes[index].kind.has_branches()) {
            Err(Misfit::Rule(
                if cfg!(feature = "residual") && is_residual(self.nodes, self.innermost_open(index)) {
                    "the model ends before a residual layer's join"
                } else {
                    "the model ends before a parallel layer's join"
                },
            ))
        } else {
            Ok(())
        }
    }

    /// The parallel or residual layer that the node at `index` stands in, or else is.
    const fn innermost_open(&self, index: usize) -> usize {
        match self.branch {
            Some(branch) if !self.nodes[index].kind.has_branches() => self.nodes[branch].parent(),
            _ => index,
        }
    }

    #[inline(always)]
    const fn make_room(&mut self, index: usize, footprint: &Footprint) {
        let node = &mut self.nodes[index];
        node.parameters = footprint.parameters();
        node.output = Port::new(footprint.output, node.input.flows || node.trained_len() > 0);
        let total = if node.is_frozen() { &mut self.totals.frozen } else { &mut self.totals.trained };
        *total = total.saturating_add(node.parameters);
        if node.kind.is_batch_norm() {
            // It has as many statistics as parameters.
            self.totals.frozen = self.totals.frozen.saturating_add(node.parameters);
        }
        if footprint.scratch > self.totals.scratch {
            self.totals.scratch = footprint.scratch;
        }
    }

    const fn reshape(&mut self, index: usize, shape: Shape) -> Result<(), Misfit> {
        check!(check_sample(&shape));
        if shape.len() != self.current.shape.len() {
            return Err(Misfit::Reshape { from: self.current.shape.len(), to: shape.len() });
        }
        self.nodes[index].output.shape = shape;
        Ok(())
    }

    const fn check_place(&self, index: usize, is_last: bool) -> Result<(), Misfit> {
        let (kind, inputs) = (&self.nodes[index].kind, self.totals.inputs);
        let rule = match kind {
            Kind::Input { .. } if index > inputs => "inputs come before every other layer",
            Kind::Input { .. } if is_last => "a model needs a layer after its input",
            Kind::Input { .. } => return Ok(()),
            _ if inputs == 0 => "a model starts with its input",
            Kind::Branch { .. } if self.awaits_first_branch(index) => return Ok(()),
            _ if is_residual(self.nodes, index - 1) => "a residual layer needs at least one branch",
            _ if self.awaits_first_branch(index) => "a parallel layer needs at least one branch",
            Kind::Parallel => return Ok(()),
            _ if index == inputs && inputs > 1 => "several inputs need a parallel layer next",
            Kind::Branch { .. } | Kind::Join if self.branch.is_none() => "no parallel layer is open",
            _ => return Ok(()),
        };
        Err(Misfit::Rule(rule))
    }

    const fn awaits_first_branch(&self, index: usize) -> bool {
        self.nodes[index - 1].kind.has_branches()
    }

    /// Several inputs are one flat row, until the branches take it apart.
    const fn input(&mut self, index: usize, port: Port) -> Result<(), Misfit> {
        let node = &mut self.nodes[index];
        (node.input, node.output) = (port, port);
        check!(check_sample(&port.shape));
        self.totals.inputs += 1;
        self.current = if index == 0 {
            port
        } else {
            node.column = self.current.len();
            Port::new(
                Shape::new([node.column.saturating_add(port.shape.len())]),
                self.current.flows || port.flows,
            )
        };
        Ok(())
    }

    /// Ends the open branch at the marker `index`, and gives its parallel or residual layer.
    const fn end_branch(&mut self, index: usize) -> usize {
        let parallel = match self.branch {
            Some(branch) if !self.awaits_first_branch(index) => {
                self.nodes[branch].span = index - branch;
                self.nodes[branch].parent()
            }
            _ => index - 1,
        };
        self.nodes[index].parent = parallel as u16;
        self.nodes[index].input = self.nodes[parallel].input;
        parallel
    }

    /// How many branches end at or before the marker `index`.
    const fn branches_before(&self, index: usize) -> usize {
        let (mut branches, mut count) = (Branches::of_join(self.nodes, index), 0);
        while branches.next_end(self.nodes).is_some() {
            count += 1;
        }
        count
    }

    const fn takes_the_inputs(&self, parallel: usize) -> bool {
        self.totals.inputs > 1 && parallel == self.totals.inputs
    }

    const fn branch(&mut self, index: usize, slice: Option<[usize; 2]>, role: Role) -> Result<(), Misfit> {
        let taken = match self.branch {
            Some(before) if !self.awaits_first_branch(index) => match self.nodes[before].kind {
                Kind::Branch { slice: Some([_, to]) } => to,
                _ => 0,
            },
            _ => 0,
        };
        let parallel = self.end_branch(index);
        let (mut port, mut column) = (self.nodes[parallel].input, 0);
        if self.takes_the_inputs(parallel) {
            let (number, inputs) = (self.branches_before(index), self.totals.inputs);
            if slice.is_some() {
                return Err(Misfit::Rule("a branch that has an input of its own takes no slice"));
            } else if number >= inputs {
                return Err(Misfit::Inputs { inputs, branches: number + 1 });
            }
            (port, column) = (self.nodes[number].output, self.nodes[number].column);
        } else if let Some([from, to]) = slice {
            if is_residual(self.nodes, parallel) {
                return Err(Misfit::Rule("a branch of a residual layer takes no slice"));
            }
            if from < taken || from >= to || to > port.shape.dim(0) {
                return Err(Misfit::Slice { from, to });
            }
            (column, port.shape) = split_part(port.shape, 0, port.shape.len() / port.shape.dim(0), from..to);
        }
        let role = role.and(self.nodes[parallel].role);
        let node = &mut self.nodes[index];
        node.role = role;
        node.input = port;
        node.output = port;
        node.column = column;
        self.branch = Some(index);
        Ok(())
    }

    const fn join(&mut self, index: usize) -> Result<(), Misfit> {
        let parallel = self.end_branch(index);
        let (inputs, count) = (self.totals.inputs, self.branches_before(index));
        if self.takes_the_inputs(parallel) && count != inputs {
            return Err(Misfit::Inputs { inputs, branches: count });
        }
        let (mut branches, mut width, mut flows) = (Branches::of_join(self.nodes, index), 0_usize, false);
        while let Some(end) = branches.next_end(self.nodes) {
            width = width.saturating_add(self.nodes[end].output.shape.len());
            flows |= self.nodes[end].output.flows;
        }
        let mut shape = Shape::new([width]);
        if is_residual(self.nodes, parallel) {
            shape = check!(self.common_shape(index));
            let inside = self.nodes.split_at(index).0.split_at(parallel).1;
            self.nodes[parallel].passes_channels_last = arrangement::pass_channels_last(inside);
        }
        self.nodes[index].output = Port::new(shape, flows);
        self.nodes[parallel].span = index - parallel;
        self.branch = match self.nodes[parallel].parent() {
            0 => None,
            branch => Some(branch),
        };
        Ok(())
    }

    /// The shape that all branches of a residual layer give.
    const fn common_shape(&self, join: usize) -> Result<Shape, Misfit> {
        let last = self.nodes[join - 1].output.shape;
        let mut branches = Branches::of_join(self.nodes, join);
        while let Some(end) = branches.next_end(self.nodes) {
            let shape = &self.nodes[end].output.shape;
            if shape.rank() != last.rank() {
                return Err(Misfit::Rule(
                    "the branches of a residual layer must give as many axes as each other",
                ));
            }
            let mut axis = 0;
            while axis < last.rank() {
                if shape.dim(axis) != last.dim(axis) {
                    return Err(Misfit::Branches {
                        axis: axis as u8,
                        left: shape.dim(axis),
                        right: last.dim(axis),
                    });
                }
                axis += 1;
            }
        }
        Ok(last)
    }
}

const fn check_sample(shape: &Shape) -> Result<(), Misfit> {
    if shape.rank() == 0 || shape.rank() == Shape::MAX_RANK {
        return Err(Misfit::Rule("a sample has one to three axes"));
    }
    Ok(())
}
