//! Which client holds which rows.

use fedkern::{Purpose, Stream};

use super::{DataError, Dataset, Result};

/// A rule that gives every row to exactly one client.
///
/// ```
/// use fedkern_runtime::{data::Dataset, ndarray::array, partition::Partition};
///
/// let dataset = Dataset::classification(&array![1.0, 2.0, 3.0, 4.0, 5.0], &array![0, 1, 0, 1, 1])?;
/// let clients = Partition::Dirichlet { concentration: 0.1 }.assign(&dataset, 2, 42)?;
/// assert_eq!((clients.rows(0).len(), clients.rows(1).len()), (3, 2));
/// # Ok::<(), fedkern_runtime::data::DataError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Partition {
    /// By the dataset's [owners](Dataset::owners), which also fix the number of clients.
    ByColumn,
    /// At random. Sizes differ by at most one.
    Iid,
    /// By shares of the classes that each client draws from a Dirichlet distribution. Sizes differ by at most one.
    Dirichlet {
        /// Near 0 a client holds one class; when large, all classes alike.
        concentration: f64,
    },
    /// Each class by shares of the clients that it draws from a Dirichlet distribution. Sizes vary, and a
    /// client may get no rows.
    DirichletByClass {
        /// Near 0 one client holds a whole class; when large, all clients alike.
        concentration: f64,
    },
    /// The rows are sorted by label and cut into equal pieces, which are dealt at random.
    Shards {
        /// The pieces that each client gets.
        per_client: usize,
    },
}

impl Partition {
    /// Deals a dataset's rows to `count` clients. More clients than rows is an error.
    pub fn assign(self, dataset: &Dataset, count: usize, seed: u64) -> Result<Clients> {
        let rows = dataset.len();
        if self != Self::ByColumn && !(1..=rows).contains(&count) {
            let problem = format!("is {count}, but must be from 1 to the number of training rows, {rows}");
            return Err(DataError::setting("clients.count", problem));
        }
        let stream = Stream::new(seed, Purpose::Partition, 0, 0);
        // Each client's turn comes once for each row that it is to hold, in random order.
        let turns = stream.permutation(rows as u32, 0).iter().map(|slot| slot % count as u32);
        let owners = match self {
            Self::ByColumn => {
                let needed = || DataError::setting("data.client", "is needed to partition by column");
                return dataset.owners().map(Clients::grouping).ok_or_else(needed);
            }
            Self::Iid => turns.collect(),
            Self::Dirichlet { concentration } => {
                let classes = dirichlet_classes(dataset, "dirichlet", concentration)?;
                dirichlet_owners(classes, count, turns, concentration, stream)
            }
            Self::DirichletByClass { concentration } => {
                let classes = dirichlet_classes(dataset, "dirichlet_by_class", concentration)?;
                dirichlet_by_class_owners(classes, count, concentration, stream)
            }
            Self::Shards { per_client } => shard_owners(dataset, count, per_client, &stream)?,
        };
        Ok(Clients::new(&owners, count))
    }
}

/// Each client's rows, in file order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Clients {
    rows: Vec<u32>,
    /// Client k holds `rows[starts[k]..starts[k + 1]]`.
    starts: Vec<u32>,
}

impl Clients {
    /// For a coordinator whose clients keep their rows to themselves.
    pub(crate) fn without_rows(count: usize) -> Self {
        Self::new(&[], count)
    }

    /// A group for each key up to the largest.
    fn grouping(keys: &[u32]) -> Self {
        Self::new(keys, keys.iter().max().map_or(0, |&last| last as usize + 1))
    }

    /// A counting sort of the rows by their owner.
    pub(super) fn new(owners: &[u32], count: usize) -> Self {
        let mut starts = vec![0; count + 1];
        for &owner in owners {
            starts[owner as usize] += 1;
        }
        for client in 0..count {
            starts[client + 1] += starts[client];
        }
        // These are ends so far. Filling from the back moves each to its start.
        let mut rows = vec![0; owners.len()];
        for (row, &owner) in owners.iter().enumerate().rev() {
            starts[owner as usize] -= 1;
            rows[starts[owner as usize] as usize] = row as u32;
        }
        Self { rows, starts }
    }

    /// Leaves the last client's rows to nobody.
    pub(super) fn without_last(mut self) -> Self {
        self.starts.pop();
        self.rows.truncate(self.starts[self.len()] as usize);
        self
    }

    /// Each row's client, where every row has one.
    pub(super) fn owners(&self) -> Vec<u32> {
        let mut owners = vec![0; self.rows.len()];
        for client in 0..self.len() {
            self.rows(client).iter().for_each(|&row| owners[row as usize] = client as u32);
        }
        owners
    }

    /// The number of clients, with or without rows. It is never 0.
    #[expect(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    /// The dataset's rows that a client holds.
    ///
    /// # Panics
    /// If there is no such client.
    pub fn rows(&self, client: usize) -> &[u32] {
        &self.rows[self.starts[client] as usize..self.starts[client + 1] as usize]
    }

    /// The clients that hold rows, in order. Only [`Partition::DirichletByClass`] leaves any without.
    pub fn holders(&self) -> impl Iterator<Item = usize> {
        (0..self.len()).filter(|&client| !self.rows(client).is_empty())
    }
}

fn dirichlet_classes<'a>(dataset: &'a Dataset, name: &str, concentration: f64) -> Result<&'a [u32]> {
    if !(concentration > 0.0 && concentration.is_finite()) {
        let problem = format!("must be above 0 and finite, not {concentration}");
        return Err(DataError::setting("clients.concentration", problem));
    }
    dataset.classes().ok_or_else(|| {
        DataError::setting("clients.partition", format!("{name:?} needs classes, but the labels are values"))
    })
}

/// One draw from Pólya's urn: which of the `earlier` draws to repeat, or `None` for a uniform one among `choices`.
fn repeated_draw(earlier: u32, choices: usize, concentration: f64, stream: &mut Stream) -> Option<usize> {
    let weight = f64::from(earlier) + concentration * choices as f64;
    let uniform = (stream.next_u64() >> 11) as f64 / (1u64 << 53) as f64;
    (uniform < f64::from(earlier) / weight).then(|| stream.below(earlier) as usize)
}

/// At each turn a client draws a class by its shares, among those with rows left, and takes one of its rows.
///
/// The shares are never drawn themselves. Draws by Dir(α) shares follow Pólya's urn exactly: a class
/// comes up in proportion to α plus the times it came up for this client before. That stays true as
/// classes run out, since a Dirichlet without some classes is a Dirichlet over the rest. So nothing
/// underflows at a tiny α, and there is no table of clients by classes.
fn dirichlet_owners(
    classes: &[u32],
    count: usize,
    turns: impl Iterator<Item = u32>,
    concentration: f64,
    mut stream: Stream,
) -> Vec<u32> {
    let by_class = Clients::grouping(classes);
    let mut pools: Vec<Vec<u32>> = (0..by_class.len()).map(|class| by_class.rows(class).into()).collect();
    let mut live: Vec<u32> =
        (0..pools.len() as u32).filter(|&class| !pools[class as usize].is_empty()).collect();

    // Each client's urn holds the classes of its earlier draws.
    let capacity = classes.len().div_ceil(count);
    let mut urns = vec![0; count * capacity];
    let mut urn_sizes = vec![0; count];

    let mut owners = vec![0; classes.len()];
    for client in turns {
        let urn = &mut urns[client as usize * capacity..][..capacity];
        let size = &mut urn_sizes[client as usize];
        let class = loop {
            let Some(ball) = repeated_draw(*size, live.len(), concentration, &mut stream) else {
                break live[stream.below(live.len() as u32) as usize];
            };
            if !pools[urn[ball] as usize].is_empty() {
                break urn[ball];
            }
            // A class that ran out leaves the urn, so this happens at most once for each row.
            *size -= 1;
            urn[ball] = urn[*size as usize];
        };
        urn[*size as usize] = class;
        *size += 1;

        let pool = &mut pools[class as usize];
        let row = pool.swap_remove(stream.below(pool.len() as u32) as usize);
        owners[row as usize] = client;
        if pool.is_empty() {
            live.remove(live.partition_point(|&other| other < class));
        }
    }
    owners
}

/// Each row draws a client by its class's shares. Those too are an urn, here of the class's earlier rows.
fn dirichlet_by_class_owners(
    classes: &[u32],
    count: usize,
    concentration: f64,
    mut stream: Stream,
) -> Vec<u32> {
    let by_class = Clients::grouping(classes);
    let mut owners = vec![0; classes.len()];
    for rows in by_class.holders().map(|class| by_class.rows(class)) {
        for (earlier, &row) in (0..).zip(rows) {
            owners[row as usize] = match repeated_draw(earlier, count, concentration, &mut stream) {
                Some(ball) => owners[rows[ball] as usize],
                None => stream.below(count as u32),
            };
        }
    }
    owners
}

fn shard_owners(dataset: &Dataset, count: usize, per_client: usize, stream: &Stream) -> Result<Vec<u32>> {
    let rows = dataset.len();
    let most = rows / count;
    if !(1..=most).contains(&per_client) {
        let problem = format!(
            "is {per_client}, but must be from 1 to {most} for {count} clients and {rows} training rows"
        );
        return Err(DataError::setting("clients.shards_per_client", problem));
    }
    let sorted = rows_by_label(dataset)?;
    let shards = count * per_client;
    let start = |shard: usize| (shard as u64 * rows as u64 / shards as u64) as usize;
    let mut owners = vec![0; rows];
    for (shard, slot) in stream.permutation(shards as u32, 0).iter().enumerate() {
        for &row in &sorted[start(shard)..start(shard + 1)] {
            owners[row as usize] = slot % count as u32;
        }
    }
    Ok(owners)
}

/// Rows of one class, or one value, stay in file order.
fn rows_by_label(dataset: &Dataset) -> Result<Vec<u32>> {
    if let Some(classes) = dataset.classes() {
        return Ok(Clients::grouping(classes).rows);
    }
    if dataset.target_width() != 1 {
        let problem = format!("\"shards\" sorts by one label, but each row has {}", dataset.target_width());
        return Err(DataError::setting("clients.partition", problem));
    }
    let mut labels = vec![[0.0]; dataset.len()];
    labels.iter_mut().enumerate().for_each(|(row, label)| dataset.target(row, label));
    let mut rows: Vec<u32> = (0..dataset.len() as u32).collect();
    rows.sort_by(|&a, &b| labels[a as usize][0].total_cmp(&labels[b as usize][0]));
    Ok(rows)
}
