//! Random models with every kind of layer, nested and partly frozen.

use fedkern::{Description, Layer, Model, Node, Purpose, Shape, Stream};

use crate::noise;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Any,
    /// No kink, so that finite differences are good everywhere.
    Smooth,
    /// As `Any` with the same seed, but with nothing frozen.
    Thawed,
    /// As `Any` with the same seed, but with some layers and blocks personal.
    Personal,
}

pub struct RandomModel {
    description: Description<Vec<Node>>,
    pub weights: Vec<f32>,
    frozen: Vec<f32>,
}

impl RandomModel {
    pub fn new(seed: u64, style: Style, input_gradient: bool) -> Self {
        let mut builder =
            Builder { stream: Stream::new(seed, Purpose::User, 0, 0), style, layers: Vec::new() };
        let sample = [
            vec![builder.pick(1, 40)],
            vec![builder.pick(1, 4), builder.pick(4, 20)],
            vec![2, 6, builder.pick(4, 9)],
        ];
        let sample = sample[builder.pick(0, 2)].clone();
        let input = if input_gradient { Layer::input_with_gradient } else { Layer::input };
        builder.layers.push(input(Shape::from_slice(&sample).unwrap()));
        let (features, depth) = match (builder.pick(0, 2), sample.len()) {
            (0, 2..) if style != Style::Smooth => (builder.trunk(sample), 3),
            (1, 2..) => (builder.blocks(sample), 3),
            _ => (sample, 0),
        };
        builder.sequence(features, depth);
        let head = [Layer::flatten(), Layer::linear(builder.pick(2, 20))];
        builder.layers.extend(head);
        for place in 0..builder.layers.len() {
            if style == Style::Personal && builder.pick(0, 2) == 0 {
                builder.layers[place] = builder.layers[place].personal();
            }
        }
        Self::of(&builder.layers, seed)
    }

    /// Those layers, with random weights.
    pub fn of(layers: &[Layer], seed: u64) -> Self {
        let description = Description::in_storage(layers, vec![Node::EMPTY; layers.len()]).unwrap();
        let model = description.as_model();
        let (mut weights, mut frozen) = (vec![0.0; model.trained_len()], vec![0.0; model.frozen_len()]);
        model.initialize(seed, 0, &mut weights, &mut frozen).unwrap();
        // A batch norm starts as the identity, which would hide a value that is taken from the wrong place.
        for variances in model.tensors().filter(|tensor| tensor.name == "running_var") {
            for (nth, tensor) in model.tensors().filter(|tensor| tensor.layer == variances.layer).enumerate()
            {
                let values = &mut (if tensor.frozen { &mut frozen } else { &mut weights })[tensor.range];
                let changes = noise((4 * tensor.layer + nth) as u64, values.len());
                values.iter_mut().zip(changes).for_each(|(value, change)| *value += change / 2.0);
            }
        }
        Self { description, weights, frozen }
    }

    pub fn model(&self) -> Model<'_> {
        self.description.as_model().with_frozen(&self.frozen).with_scaling(&[0.25], &[0.5])
    }
}

fn conv(out: usize, kernel: usize, input: &[usize]) -> Layer {
    if input.len() == 2 { Layer::conv1d(out, kernel) } else { Layer::conv2d(out, [kernel, kernel]) }
}

fn output_of(layer: Layer, input: &[usize]) -> Vec<usize> {
    let layers = [Layer::input(Shape::from_slice(input).unwrap()), layer];
    Description::<[Node; 2]>::new(&layers).unwrap().as_model().output_shape().dims().to_vec()
}

struct Builder {
    stream: Stream,
    style: Style,
    layers: Vec<Layer>,
}

impl Builder {
    fn pick(&mut self, least: usize, most: usize) -> usize {
        least + self.stream.below((most - least + 1) as u32) as usize
    }

    fn push(&mut self, layer: Layer) {
        let frozen = self.pick(0, 4) == 0 && self.style != Style::Thawed;
        self.layers.push(if frozen { layer.frozen() } else { layer });
    }

    fn one_of(&mut self, layers: &[Layer]) -> Layer {
        layers[self.pick(0, layers.len() - 1)]
    }

    fn activation(&mut self) -> Layer {
        match self.style {
            Style::Smooth => Layer::silu(),
            _ => self.one_of(&[Layer::relu(), Layer::relu6(), Layer::silu(), Layer::hardswish()]),
        }
    }

    fn sequence(&mut self, mut shape: Vec<usize>, depth: usize) -> Vec<usize> {
        for _ in 0..self.pick(0, 5 - depth) {
            shape = self.layer(shape, depth);
        }
        shape
    }

    /// Convolutions as sensor models stack them, in the widths at which a vector level changes its path.
    fn trunk(&mut self, mut shape: Vec<usize>) -> Vec<usize> {
        for _ in 0..self.pick(2, 4) {
            let width = [2, 4, 8, 12, 20, 48, 56][self.pick(0, 6)];
            let (out, groups, kernel) = match self.pick(0, 2) {
                0 => (shape[0], shape[0], 3),
                1 if shape[0] >= 48 => (52, 1, 1),
                _ if shape[0] * width > 400 => (width, 1, 1),
                _ => (width, 1, 3),
            };
            let stride = 1 + self.pick(0, 3) / 3;
            self.push(conv(out, kernel, &shape).stride(stride).padding(kernel / 2).groups(groups));
            shape[0] = out;
            shape[1..].iter_mut().for_each(|len| *len = (*len - 1) / stride + 1);

            // A ReLU is folded into its neighbours, in ways that depend on their order.
            let (relu, dropout) = (Layer::relu(), Layer::dropout(0.25));
            let endings: [&[Layer]; 6] =
                [&[], &[relu], &[relu], &[relu, dropout], &[dropout, relu], &[relu, dropout, relu, dropout]];
            let ending = endings[self.pick(0, 5)];
            self.layers.extend(ending);
            match (self.pick(0, 3), &mut shape[1..]) {
                (0, _) => shape = self.layer(shape, 3),
                (1, sides) if sides.iter().all(|&len| len >= 2) => {
                    self.push(if sides.len() == 1 {
                        Layer::max_pool1d(2)
                    } else {
                        Layer::max_pool2d([2, 2])
                    });
                    sides.iter_mut().for_each(|len| *len /= 2);
                }
                _ => {}
            }
            if shape.len() == 1 {
                break;
            }
        }
        shape
    }

    /// Blocks as mobile and residual networks have them, through which a vector level keeps the channels last.
    fn blocks(&mut self, mut shape: Vec<usize>) -> Vec<usize> {
        for _ in 0..self.pick(1, 2) {
            let width = [3, 4, 8, 13, 36][self.pick(0, if shape[0] > 8 { 3 } else { 4 })];
            let conv = conv(width, 3, &shape).stride(self.pick(1, 2)).padding_same();
            let output = output_of(conv, &shape);
            if self.pick(0, 2) == 0 {
                self.residual(&output, Some(conv), 1);
            } else {
                self.push(conv);
                self.push(Layer::batch_norm(1e-3));
                let activation = self.activation();
                self.push(activation);
            }
            shape = output;
            for _ in 0..self.pick(0, 2) {
                self.residual(&shape, None, 1);
            }
        }
        shape
    }

    /// A residual layer that gives that shape. Each branch starts with `first`, if it does not start in that shape.
    fn residual(&mut self, shape: &[usize], first: Option<Layer>, depth: usize) {
        self.push(Layer::residual());
        for _ in 0..self.pick(1, 3) {
            self.layers.push(Layer::branch());
            self.layers.extend(first);
            for _ in 0..self.pick(0, 3) {
                self.layer_that_keeps(shape, depth + 1);
            }
        }
        self.layers.push(Layer::join());
    }

    fn layer_that_keeps(&mut self, shape: &[usize], depth: usize) {
        let layer = match (self.pick(0, 11), shape.len()) {
            (0, _) if depth < 3 => return self.residual(shape, None, depth),
            (1 | 2, _) => self.activation(),
            (3 | 4, _) => Layer::batch_norm(self.pick(0, 1) as f32 * 0.1),
            (5, _) => Layer::dropout(0.25),
            (_, 1) => Layer::linear(shape[0]),
            (6, 2) if shape[0] < 20 => self.recurrent(shape[0]).all_steps(),
            (6, _) => {
                self.push(Layer::channels_last());
                Layer::channels_first()
            }
            (7, _) => self.pool(shape).stride(1).padding_same(),
            (8 | 9, _) => conv(shape[0], self.pick(2, 3), shape)
                .groups(shape[0])
                .dilation(self.pick(1, 3))
                .padding_same(),
            _ => conv(shape[0], if shape[0] > 8 { 1 } else { 2 }, shape).padding_same(),
        };
        self.push(layer);
    }

    fn recurrent(&mut self, out: usize) -> Layer {
        self.one_of(&[Layer::gru(out), Layer::lstm(out)]).bias(self.pick(0, 3) > 0)
    }

    /// One of three taps along each axis.
    fn pool(&mut self, shape: &[usize]) -> Layer {
        let (average, max) = match shape.len() {
            2 => (Layer::avg_pool1d(3), Layer::max_pool1d(3)),
            _ => (Layer::avg_pool2d([3, 3]), Layer::max_pool2d([3, 3])),
        };
        let pools = [average, average.count_padding(false), max];
        self.one_of(&pools[..if self.style == Style::Smooth { 2 } else { 3 }])
    }

    /// Padding that may differ at the two ends, and that three taps fit in.
    fn padded(&mut self, layer: Layer, shape: &[usize]) -> Layer {
        let mut ends = || [[0, 2], [2, 0], [1, 1], [1, 2]][self.pick(0, 3)];
        if shape.len() == 2 { layer.padding_ends(ends()) } else { layer.padding_sides([ends(), ends()]) }
    }

    /// One of the layers that imported models bring.
    fn imported_layer(&mut self, shape: Vec<usize>, depth: usize) -> Vec<usize> {
        let len: usize = shape.iter().product();
        let layer = match (self.pick(0, 6), shape.len()) {
            (0, _) => self.one_of(&[Layer::channels_first(), Layer::channels_last()]),
            (1, _) => {
                let channels = (1..=self.pick(1, 4)).rfind(|&channels| len.is_multiple_of(channels)).unwrap();
                Layer::reshape(Shape::new([channels, len / channels]))
            }
            (2..=4, 2) if len < 200 => {
                let out = self.pick(1, if len < 30 { 29 } else { 11 });
                let layer = self.recurrent(out);
                self.one_of(&[layer, layer.all_steps()])
            }
            (2 | 5, 2..) => {
                let pool = self.pool(&shape).stride(self.pick(1, 3));
                self.padded(pool, &shape)
            }
            (3 | 6, 2..) => {
                let conv = conv(self.pick(1, 6), 2, &shape).dilation(2).stride(self.pick(1, 2));
                self.padded(conv, &shape)
            }
            (4, _) if depth < 3 => {
                self.residual(&shape, None, depth);
                return shape;
            }
            _ => {
                self.layer_that_keeps(&shape, depth);
                return shape;
            }
        };
        self.push(layer);
        output_of(layer, &shape)
    }

    fn layer(&mut self, shape: Vec<usize>, depth: usize) -> Vec<usize> {
        let (smooth, len) = (self.style == Style::Smooth, shape.iter().product());
        let (layer, output) = match (self.pick(0, 15), &shape[..]) {
            (10.., _) => return self.imported_layer(shape, depth),
            (0, _) if depth < 3 => return self.parallel(&shape, depth),
            (1, _) if smooth => (Layer::tanh(), shape),
            (1, _) => ([Layer::relu(), Layer::leaky_relu(0.1), Layer::tanh()][self.pick(0, 2)], shape),
            (2, _) => (Layer::sigmoid(), shape),
            (3, _) => (Layer::dropout(0.25), shape),
            (4, _) if len >= 16 => (Layer::group_norm(2 - shape[0] % 2), shape),
            (_, [_]) => {
                let out = self.pick(1, 40);
                (Layer::linear(out).bias(self.pick(0, 3) > 0), vec![out])
            }
            (5, _) => [(Layer::flatten(), vec![len]), (Layer::global_avg_pool(), vec![shape[0]])]
                [self.pick(0, 1)]
            .clone(),
            (6, [channels, rest @ ..]) if rest.iter().all(|&len| len >= 2) => {
                let (max, stride) = (self.pick(0, 1) == 0 && !smooth, self.pick(1, 2));
                let pools = [
                    Layer::avg_pool1d(2),
                    Layer::max_pool1d(2),
                    Layer::avg_pool2d([2, 2]),
                    Layer::max_pool2d([2, 2]),
                ];
                let output = [*channels].into_iter().chain(rest.iter().map(|len| (len - 2) / stride + 1));
                (pools[2 * (rest.len() - 1) + usize::from(max)].stride(stride), output.collect())
            }
            _ => {
                let (groups, stride) =
                    (if shape[0].is_multiple_of(2) { self.pick(1, 2) } else { 1 }, self.pick(1, 2));
                let out = groups * self.pick(1, 4);
                let conv = conv(out, 3, &shape);
                let output = [out].into_iter().chain(shape[1..].iter().map(|len| (len - 1) / stride + 1));
                (conv.stride(stride).padding(1).groups(groups).bias(self.pick(0, 3) > 0), output.collect())
            }
        };
        self.push(layer);
        output
    }

    fn parallel(&mut self, shape: &[usize], depth: usize) -> Vec<usize> {
        self.push(Layer::parallel());
        let (sliced, mut taken, mut width) = (self.pick(0, 1) == 0, 0, 0);
        for _ in 0..self.pick(1, 3) {
            let mut part = shape.to_vec();
            if !sliced {
                self.layers.push(Layer::branch());
            } else if taken < shape[0] {
                let from = self.pick(taken, (taken + 1).min(shape[0] - 1));
                taken = self.pick(from + 1, shape[0]);
                part[0] = taken - from;
                self.layers.push(Layer::branch_slice(from, taken));
            } else {
                break;
            }
            width += self.sequence(part, depth + 1).iter().product::<usize>();
        }
        self.layers.push(Layer::join());
        vec![width]
    }
}
