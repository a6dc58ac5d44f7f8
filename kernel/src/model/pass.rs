//! The walk over a model's layers, forwards and backwards, for one batch in one workspace.

use super::Model;
use super::arrangement::Channels;
use super::node::{Branches, Mode, Node, Port, Slot, is_residual};
use crate::layer::{Activation, Context, DropoutKey, Kind, Map, Op, Recurrent};
use crate::math::matrix::{Matrix, MatrixMut};
use crate::math::product::copy;
use crate::optim::{Parameters, Sink, Step};
use crate::tensor::{View, concat};
use crate::{Shape, Simd};

/// What the backward pass does about the weights.
pub(crate) enum WeightWork<'a> {
    /// Adds their gradient to a buffer.
    Accumulate { weights: &'a [f32], gradient: &'a mut [f32] },
    /// Steps each layer as soon as its input gradient has been taken.
    Step(&'a Step, Parameters<'a>),
    /// Copies each trained layer's `x` and `dy`, or a recurrent one's memory, to `record`, one after another.
    Defer { weights: &'a [f32], record: &'a mut [f32] },
}

pub(crate) struct Pass<'a> {
    model: &'a Model<'a>,
    simd: Simd,
    mode: Mode,
    activations: Activations<'a>,
    scratch: &'a mut [f32],
}

impl<'a> Pass<'a> {
    /// `workspace` is at least [`Model::workspace_len`] long, and `rows` is not 0.
    pub fn new(model: &'a Model<'a>, simd: Simd, mode: Mode, rows: usize, workspace: &'a mut [f32]) -> Self {
        let (memory, scratch) = workspace.split_at_mut(model.plan.widths[mode as usize] * rows);
        Self { model, simd, mode, activations: Activations { memory, rows }, scratch }
    }

    /// The same, from the place in `workspace` that suits the vectors. Each phase of one batch must find the
    /// workspace at the same address.
    #[inline(always)]
    pub fn aligned(
        model: &'a Model<'a>,
        simd: Simd,
        mode: Mode,
        rows: usize,
        workspace: &'a mut [f32],
    ) -> Self {
        let skipped = model.misalignment(simd, mode, rows, workspace);
        Self::new(model, simd, mode, rows, &mut workspace[skipped..])
    }

    /// The samples once they are scaled, and the scratch, for a step that does all the rest by itself.
    #[cfg(vectors)]
    #[inline(always)]
    pub fn into_scaled_input(mut self) -> (&'a [f32], &'a mut [f32]) {
        self.scale_input();
        let extent = self.model.input().value[self.mode as usize].extent(self.activations.rows);
        (&self.activations.memory[extent], self.scratch)
    }

    pub fn output(&self) -> &[f32] {
        &self.activations.memory[self.model.output().value[self.mode as usize].extent(self.activations.rows)]
    }

    /// The output, and where its gradient goes before [`Self::backward`].
    pub fn output_and_gradient(&mut self) -> (&[f32], &mut [f32]) {
        let (port, rows) = (self.model.output(), self.activations.rows);
        let (gradient, others) = self.activations.split(port.gradient);
        (&others.read(port.value[Mode::Train as usize], port.len()).data()[..rows * port.len()], gradient)
    }

    /// Without a key, dropout does nothing.
    #[inline(always)]
    pub fn forward(&mut self, weights: &[f32], dropout: Option<&DropoutKey>) {
        self.scale_input();
        for (index, node) in self.model.steps() {
            match &node.kind {
                Kind::Op(_) if node.is_idle_transpose() => {}
                Kind::Op(op) => self.op_forward(index, node, op, weights),
                Kind::Recurrent(layer) if cfg!(feature = "recurrent") => {
                    self.recurrent_forward(node, layer, weights)
                }
                Kind::Map(map) => self.map_forward(index, node, map, dropout),
                Kind::Join if is_residual(self.model.nodes, node.parent()) => self.add_branches(index, node),
                Kind::Join if cfg!(feature = "parallel") => self.join_forward(index, node),
                // The others only see the same values in another way.
                _ => {}
            }
        }
    }

    #[inline(always)]
    pub fn backward(&mut self, mut work: WeightWork, dropout: Option<&DropoutKey>) {
        // Known at compile time, which leaves deferring out of a firmware that only trains.
        let defers = matches!(work, WeightWork::Defer { .. });
        for (index, node) in self.model.steps().rev() {
            match &node.kind {
                _ if !node.output.flows || node.is_idle_transpose() => {}
                Kind::Op(op) => {
                    self.turn_for_backward(index, node);
                    if node.input.flows {
                        self.input_gradient(index, node, op, work.weights());
                    }
                    match &mut work {
                        _ if node.trained_len() == 0 => {}
                        WeightWork::Defer { record, .. } if defers => self.defer(node, record),
                        work => self.weight_gradient(index, node, op, work),
                    }
                    self.turn_after_backward(index, node);
                }
                Kind::Recurrent(layer) if cfg!(feature = "recurrent") => {
                    self.recurrent_backward(node, layer, work.weights());
                    if node.input.flows {
                        self.recurrent_input_gradient(node, layer, work.weights());
                    }
                    if node.trained_len() > 0 {
                        self.recurrent_weight_gradient(node, layer, &mut work);
                    }
                }
                Kind::Map(map) => self.map_backward(index, node, map, dropout),
                _ if !cfg!(feature = "parallel") => {}
                Kind::Join => self.join_backward(index, node),
                Kind::Branch { .. } => self.branch_backward(node),
                _ => {}
            }
        }
        if self.model.input().flows {
            self.scale_input_gradient();
        }
    }
}

/// One node's work. None is inlined, so the stack holds the locals of one at a time.
impl Pass<'_> {
    #[inline(never)]
    fn scale_input(&mut self) {
        let input = self.model.input();
        // Before a trunk, each sample was scaled as it was read.
        if self.model.trunk().is_none() {
            let slot = input.value[self.mode as usize];
            self.model.scale(self.simd, self.activations.write(slot, input.len()).0);
        }
    }

    #[inline(never)]
    fn scale_input_gradient(&mut self) {
        let input = self.model.input();
        self.model.scale_gradient(self.simd, self.activations.write(input.gradient, input.len()).0);
    }

    #[inline(never)]
    fn op_forward(&mut self, index: usize, node: &Node, op: &Op, weights: &[f32]) {
        let turns = self.model.turns(self.simd, index);
        let x_slot = node.input.value[self.mode as usize];
        let y_slot = node.output.value[self.mode as usize];
        if turns.input {
            self.turn(x_slot, &node.input, Channels::Last);
        }
        let (y, others) = self.activations.write(y_slot, node.output.len());
        let x = others.read(x_slot, node.input.len());
        let cx = &mut self.model.context(index, node, self.simd, self.scratch);
        cx.with_relu = self.model.joins_relu_after(self.simd, index);
        op.compute().forward(cx, self.model.parameters_of(node, weights), x, y);
        if turns.input {
            self.turn(x_slot, &node.input, Channels::First);
        }
        if turns.output {
            self.turn(y_slot, &node.output, Channels::First);
        }
    }

    #[inline(always)]
    fn turn_for_backward(&mut self, index: usize, node: &Node) {
        let turns = self.model.turns(self.simd, index);
        if turns.output {
            self.turn(node.output.gradient, &node.output, Channels::Last);
        }
        if turns.input && node.trained_len() > 0 {
            self.turn(node.input.value[Mode::Train as usize], &node.input, Channels::Last);
        }
    }

    /// Nothing reads `dy` again, so it stays as it is.
    #[inline(always)]
    fn turn_after_backward(&mut self, index: usize, node: &Node) {
        let turns = self.model.turns(self.simd, index);
        if turns.input && node.trained_len() > 0 {
            self.turn(node.input.value[Mode::Train as usize], &node.input, Channels::First);
        }
        if turns.input_gradient && node.input.flows {
            self.turn(node.input.gradient, &node.input, Channels::First);
        }
    }

    fn turn(&mut self, slot: Slot, port: &Port, to: Channels) {
        let samples = self.activations.write(slot, port.len()).0;
        to.arrange(self.simd, samples, port.shape.dim(0), self.scratch);
    }

    #[inline(never)]
    fn input_gradient(&mut self, index: usize, node: &Node, op: &Op, weights: &[f32]) {
        let (dx, others) = self.activations.write(node.input.gradient, node.input.len());
        let with_relu = self.model.joins_relu_before(self.simd, index);
        let x = if op.input_gradient_reads_input() || with_relu {
            others.read(node.input.value[Mode::Train as usize], node.input.len())
        } else {
            Matrix::ones(0)
        };
        let dy = others.read(node.output.gradient, node.output.len());
        let cx = &mut self.model.context(index, node, self.simd, self.scratch);
        cx.with_relu = with_relu;
        op.compute().input_gradient(cx, self.model.parameters_of(node, weights), x, dy, dx);
    }

    #[inline(never)]
    fn weight_gradient(&mut self, index: usize, node: &Node, op: &Op, work: &mut WeightWork) {
        let range = self.model.parameter_range(node);
        let sink = match work {
            WeightWork::Accumulate { gradient, .. } => Sink::Accumulate(&mut gradient[range]),
            WeightWork::Step(step, parameters) => Sink::Step(step, parameters.part(range)),
            WeightWork::Defer { .. } => return,
        };
        op.compute().weight_gradient(
            &mut self.model.context(index, node, self.simd, self.scratch),
            self.activations.read(&node.input.value[Mode::Train as usize], &node.input),
            self.activations.read(&node.output.gradient, &node.output),
            sink,
        );
    }

    #[inline(never)]
    fn defer(&self, node: &Node, record: &mut &mut [f32]) {
        let Node { input, output, .. } = node;
        append(self.simd, record, self.activations.read(&input.value[Mode::Train as usize], input));
        append(self.simd, record, self.activations.read(&output.gradient, output));
    }

    #[inline(never)]
    fn recurrent_forward(&mut self, node: &Node, layer: &Recurrent, weights: &[f32]) {
        let rows = self.activations.rows;
        let batch = layer.batch(self.simd, &node.input.shape, rows, node.runs_backward(self.mode));
        let y_slot = node.output.value[self.mode as usize];
        let with_memory = Slot { stride: y_slot.stride + node.memory_len(self.mode), ..y_slot };
        let (buffer, others) = self.activations.split(with_memory);
        let (y, memory) = buffer.split_at_mut(rows * node.output.len());
        let x = others.read(node.input.value[self.mode as usize], node.input.len());
        batch.forward(self.model.parameters_of(node, weights), &x, y, memory, self.scratch);
    }

    #[inline(never)]
    fn recurrent_backward(&mut self, node: &Node, layer: &Recurrent, weights: &[f32]) {
        let batch = layer.batch(self.simd, &node.input.shape, self.activations.rows, true);
        let (memory, others) = self.activations.split(node.memory(Mode::Train));
        let dy = others.read(node.output.gradient, node.output.len());
        batch.backward(self.model.parameters_of(node, weights), &dy, memory);
    }

    #[inline(never)]
    fn recurrent_input_gradient(&mut self, node: &Node, layer: &Recurrent, weights: &[f32]) {
        let batch = layer.batch(self.simd, &node.input.shape, self.activations.rows, true);
        let (mut dx, others) = self.activations.write(node.input.gradient, node.input.len());
        batch.input_gradient(
            self.model.parameters_of(node, weights),
            others.whole(node.memory(Mode::Train)),
            &mut dx,
        );
    }

    #[inline(never)]
    fn recurrent_weight_gradient(&mut self, node: &Node, layer: &Recurrent, work: &mut WeightWork) {
        let memory = self.activations.all().whole(node.memory(Mode::Train));
        let range = self.model.parameter_range(node);
        let mut sink = match work {
            WeightWork::Accumulate { gradient, .. } => Sink::Accumulate(&mut gradient[range]),
            WeightWork::Step(step, parameters) => Sink::Step(step, parameters.part(range)),
            WeightWork::Defer { record, .. } => return take(record, memory.len()).copy_from_slice(memory),
        };
        let batch = layer.batch(self.simd, &node.input.shape, self.activations.rows, true);
        batch.weight_gradient(memory, &mut sink, self.scratch);
    }

    #[inline(never)]
    fn map_forward(&mut self, index: usize, node: &Node, map: &Map, dropout: Option<&DropoutKey>) {
        let x = node.input.value[self.mode as usize];
        let y = node.output.value[self.mode as usize];
        // A ReLU that comes before the dropout is left with the dropped zeros, and its backward pass heeds them.
        let drops_first =
            cfg!(feature = "dropout") && matches!(map, Map::Dropout(_)) && self.model.is_relu(index - 1);
        if drops_first {
            self.drop_out(index, node, x, dropout);
        }
        let (mut values, others) = self.activations.write(y, node.output.len());
        if x != y {
            copy(self.simd, values.reborrow(), others.read(x, node.input.len()));
        }
        match map {
            Map::Activation(_) if self.model.joins_relu_after(self.simd, index - 1) => {}
            Map::Activation(activation) => activation.forward(self.simd, values),
            Map::Dropout(_) if drops_first || !cfg!(feature = "dropout") => {}
            Map::Dropout(_) => self.drop_out(index, node, y, dropout),
        }
    }

    #[inline(never)]
    fn map_backward(&mut self, index: usize, node: &Node, map: &Map, dropout: Option<&DropoutKey>) {
        let y = &node.output;
        let (gradient, others) = self.activations.write(y.gradient, y.len());
        let drops = cfg!(feature = "dropout") && dropout.is_some();
        match map {
            Map::Activation(_) if self.model.joins_relu_before(self.simd, index + 1) => {}
            Map::Activation(Activation::Relu) if drops && self.model.is_dropout(index + 1) => {}
            Map::Activation(activation) => {
                let kept = if activation.backward_reads_input() { &node.input } else { y };
                activation.backward(
                    self.simd,
                    others.read(kept.value[Mode::Train as usize], y.len()),
                    gradient,
                );
            }
            Map::Dropout(_) if !drops => {}
            Map::Dropout(layer) => match self.model.relu_beside(index) {
                Some(relu) => {
                    let y = others.read(relu.output.value[Mode::Train as usize], y.len());
                    layer.backward_with_relu(self.simd, y, gradient);
                }
                None => self.drop_out(index, node, y.gradient, dropout),
            },
        }
    }

    #[inline(always)]
    fn drop_out(&mut self, index: usize, node: &Node, slot: Slot, key: Option<&DropoutKey>) {
        if let (Kind::Map(Map::Dropout(layer)), Some(key)) = (&node.kind, key) {
            let values = self.activations.write(slot, node.output.len()).0;
            layer.apply(&mut self.model.context(index, node, self.simd, self.scratch), key, index, values);
        }
    }

    #[inline(never)]
    fn join_forward(&mut self, index: usize, node: &Node) {
        let nodes = self.model.nodes;
        let mode = self.mode as usize;
        let (joined, others) = self.activations.split(node.output.value[mode]);
        let mut branches = Branches::of_join(nodes, index);
        let outputs = core::iter::from_fn(move || branches.next_end(nodes)).map(|last| &nodes[last].output);
        let flat = |port: &Port| {
            View::of_samples(others.read(port.value[mode], port.len()), Shape::new([port.len()]))
        };
        assert!(concat(outputs.map(flat), 1, joined).is_ok(), "the plan has made room for them");
    }

    /// The join of a residual layer.
    #[inline(never)]
    fn add_branches(&mut self, index: usize, node: &Node) {
        let nodes = self.model.nodes;
        let mode = self.mode as usize;
        let (mut total, others) = self.activations.write(node.output.value[mode], node.output.len());
        let mut branches = Branches::of_join(nodes, index);
        let mut outputs = core::iter::from_fn(|| branches.next_end(nodes))
            .map(|last| others.read(nodes[last].output.value[mode], node.output.len()));
        if let Some(first) = outputs.next() {
            copy(self.simd, total.reborrow(), first);
        }
        outputs.for_each(|output| add(self.simd, &mut total, output));
        if self.model.turns(self.simd, index).output {
            self.turn(node.output.value[mode], &node.output, Channels::First);
        }
    }

    #[inline(never)]
    fn join_backward(&mut self, index: usize, node: &Node) {
        if is_residual(self.model.nodes, node.parent()) {
            self.share_out_gradient(index, node);
        }
        if node.input.flows {
            self.activations.split(node.input.gradient).0.fill(0.0);
        }
    }

    /// Copies the gradient of a residual layer's output to the branches that need one of their own.
    fn share_out_gradient(&mut self, index: usize, node: &Node) {
        self.turn_for_backward(index, node);
        let nodes = self.model.nodes;
        let mut branches = Branches::of_join(nodes, index);
        while let Some(last) = branches.next_end(nodes) {
            let slot = nodes[last].output.gradient;
            if slot != node.output.gradient {
                let (own, others) = self.activations.write(slot, node.output.len());
                copy(self.simd, own, others.read(node.output.gradient, node.output.len()));
            }
        }
    }

    #[inline(never)]
    fn branch_backward(&mut self, node: &Node) {
        let (mut total, others) = self.activations.write(node.input.gradient, node.input.len());
        add(self.simd, &mut total, others.read(node.output.gradient, node.output.len()));
    }
}

#[inline(always)]
fn add(simd: Simd, total: &mut MatrixMut, terms: Matrix) {
    simd.vectorize(
        #[inline(always)]
        |_| total.map_with(terms, |total, term| total + term),
    );
}

fn append(simd: Simd, record: &mut &mut [f32], matrix: Matrix) {
    let room = take(record, matrix.rows() * matrix.cols());
    copy(simd, MatrixMut::dense(room, matrix.rows(), matrix.cols()), matrix);
}

fn take<'r>(record: &mut &'r mut [f32], len: usize) -> &'r mut [f32] {
    record.split_off_mut(..len).expect("the store has made room for the record")
}

impl WeightWork<'_> {
    fn weights(&self) -> &[f32] {
        match self {
            Self::Accumulate { weights, .. } | Self::Defer { weights, .. } => weights,
            Self::Step(_, parameters) => parameters.weights,
        }
    }
}

impl Model<'_> {
    #[inline(always)]
    pub(super) fn context<'c>(
        &'c self,
        index: usize,
        node: &'c Node,
        simd: Simd,
        scratch: &'c mut [f32],
    ) -> Context<'c> {
        Context {
            simd,
            input: &node.input.shape,
            output: &node.output.shape,
            input_major: self.is_input_major(node),
            channels_last: self.gets_channels_last(simd, index),
            with_relu: false,
            statistics: &self.frozen[node.statistics()],
            scratch,
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn parameters_of<'w>(&'w self, node: &Node, weights: &'w [f32]) -> &'w [f32] {
        &(if node.is_frozen() { self.frozen } else { weights })[self.parameter_range(node)]
    }
}

struct Activations<'a> {
    memory: &'a mut [f32],
    rows: usize,
}

impl Activations<'_> {
    /// A slot's whole buffer to write, and all the others to read.
    #[inline(always)]
    fn split(&mut self, slot: Slot) -> (&mut [f32], Others<'_>) {
        let extent = slot.extent(self.rows);
        let (before, rest) = self.memory.split_at_mut(extent.start);
        let (buffer, after) = rest.split_at_mut(extent.len());
        (buffer, Others { before, after, after_start: extent.end, rows: self.rows })
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn write(&mut self, slot: Slot, width: usize) -> (MatrixMut<'_>, Others<'_>) {
        let (buffer, others) = self.split(slot);
        (MatrixMut::new(&mut buffer[slot.column..], [others.rows, width], [slot.stride, 1]), others)
    }

    /// On a microcontroller its locals would otherwise lie on the stack under the deepest call of all.
    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn read(&self, slot: &Slot, port: &Port) -> Matrix<'_> {
        self.all().read(*slot, port.len())
    }

    #[inline(always)]
    fn all(&self) -> Others<'_> {
        Others::all(self.memory, self.rows)
    }
}

/// The activations on either side of a buffer that is being written.
#[derive(Clone, Copy)]
pub(super) struct Others<'a> {
    before: &'a [f32],
    after: &'a [f32],
    after_start: usize,
    rows: usize,
}

impl<'a> Others<'a> {
    #[inline(always)]
    pub fn all(memory: &'a [f32], rows: usize) -> Self {
        Self { before: &[], after: memory, after_start: 0, rows }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn read(&self, slot: Slot, width: usize) -> Matrix<'a> {
        let start = slot.extent(self.rows).start + slot.column;
        let data = match start.checked_sub(self.after_start) {
            Some(start) => self.after.get(start..).unwrap_or_default(),
            None => &self.before[start..],
        };
        Matrix::new(data, [self.rows, width], [slot.stride, 1])
    }

    /// A slot that has its buffer to itself, as one run.
    #[inline(always)]
    fn whole(&self, slot: Slot) -> &'a [f32] {
        &self.read(slot, slot.stride).data()[..self.rows * slot.stride]
    }
}
