//! Expands the templates in `ptx/` into the modules that the driver assembles.
//!
//! PTX has no includes, no macros and no arrays of registers. So it is written through Jinja: a line that starts
//! with `#` is a statement, and `${…}` is a value.

#[path = "src/layout.rs"]
#[expect(dead_code, reason = "some of it is only for the launch code")]
mod layout;

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use layout::{Begin, Ending, Function, Header, Tile};
use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value, context, path_loader};

const MODULES: [&str; 3] = ["operations.ptx", "product.ptx", "resident.ptx"];
/// The fewest threads of a tile that load neighbouring terms, which then fill a sector of 32 bytes.
const FEWEST_LANES: usize = 8;

/// Each name of an enum, with its number times `scale`.
fn numbered(names: &[&str], scale: usize) -> Value {
    Value::from_pairs(names.iter().enumerate().map(|(number, &name)| (name, number * scale)))
}

/// A tile, with how its threads share the loads of each operand.
fn describe(tile: &Tile) -> Value {
    let Tile { name, block, thread, depth, blocks, .. } = *tile;
    let sides = block.map(|len| {
        let lanes = FEWEST_LANES.max(4 * tile.threads() / len);
        let span = tile.threads() / lanes;
        // A term's bytes in shared memory. With one more vector, neighbouring terms fall into different banks.
        let pitch = 4 * (len + 4);
        context!(len, lanes, span, pitch, quads => len / 4 / span, turns => depth / lanes)
    });
    context!(name, block, thread, depth, blocks, sides)
}

/// Writes each `mad.wide.u32` as a product and a sum. The assembler makes one instruction of that pair, and two to
/// four of the single one: a sixth of all those in a tiled product.
fn split_wide_mads(text: &str) -> String {
    let mut pieces = text.split("mad.wide.u32 ");
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let guard = result.rsplit([';', '\n']).next().unwrap_or_default();
        assert!(!guard.contains('@'), "a guard would hold for only half of a `mad.wide.u32`");
        let (operands, rest) = piece.split_once(';').expect("an instruction ends");
        let (to, operands) = operands.split_once(',').expect("it has four operands");
        let (factors, base) = operands.rsplit_once(',').expect("it has four operands");
        result += &format!("mul.wide.u32 %wide_product,{factors}; add.u64 {to},{base}, %wide_product;{rest}");
    }
    result
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=ptx");
    let mut syntax = SyntaxConfig::builder();
    // Jinja's own `{%` starts a vector of registers.
    syntax.block_delimiters("<%", "%>").variable_delimiters("${", "}").line_statement_prefix("#");
    let mut templates = Environment::new();
    templates.set_syntax(syntax.build()?);
    templates.set_loader(path_loader("ptx"));
    templates.set_auto_escape_callback(|_| AutoEscape::None);
    templates.set_undefined_behavior(UndefinedBehavior::Strict);

    templates.add_function("log2", u32::ilog2);
    templates.add_global("Header", numbered(Header::NAMES, size_of::<u32>()));
    templates.add_global("Begin", numbered(Begin::NAMES, 1));
    templates.add_global("Ending", numbered(Ending::NAMES, 1));
    templates.add_global("Function", numbered(Function::NAMES, 1));
    for (name, number) in [
        ("HEADER_WORDS", Header::WORDS),
        ("RECORD_WORDS", layout::RECORD_WORDS),
        ("RECORD_HEAD", layout::RECORD_HEAD),
        ("RESIDENT_THREADS", layout::RESIDENT_THREADS),
        ("DEPTHWISE_RUN", layout::DEPTHWISE_RUN),
        ("ROWS_EACH", layout::ROWS_EACH),
        ("FROZEN", layout::FROZEN as usize),
        ("NONE", layout::NONE as usize),
    ] {
        templates.add_global(name, number);
    }
    templates.add_global("TILES", Value::from_iter(layout::TILES.iter().map(describe)));
    let direct_tiles = layout::DIRECT_TILES.iter().map(|&(name, side)| context!(name, side));
    templates.add_global("DIRECT_TILES", Value::from_iter(direct_tiles));

    let folder = PathBuf::from(env::var("OUT_DIR")?);
    for name in MODULES {
        templates.add_global("resident", name == "resident.ptx");
        let text = templates.get_template(name).and_then(|template| template.render(()));
        fs::write(folder.join(name), split_wide_mads(&text.map_err(|error| format!("{error:#}"))?))?;
    }
    Ok(())
}
