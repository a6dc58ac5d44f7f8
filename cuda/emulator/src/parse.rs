//! Decodes PTX text.

use std::collections::HashMap;

use crate::memory::Memory;
use crate::program::{Action, Address, Instruction, Kernel, Register, SPECIAL, UNWRITTEN};
use crate::tokens::{Tokens, tokenize};
use crate::{Fault, arithmetic};

/// Every kernel of a module.
pub fn parse(text: &str) -> Result<Vec<Kernel>, Fault> {
    if !text.is_ascii() {
        return Err("PTX must be ASCII".into());
    }
    let all = tokenize(text);
    let mut tokens = Tokens { rest: &all, line: 0 };
    let mut dynamic_shared = None;
    let mut kernels = Vec::new();
    while !tokens.rest.is_empty() {
        match tokens.next()? {
            ".version" | ".target" | ".address_size" => drop(tokens.next()?),
            ".extern" => {
                [".shared", ".align", "16", ".b8"].into_iter().try_for_each(|word| tokens.expect(word))?;
                dynamic_shared = Some(tokens.next()?);
                ["[", "]", ";"].into_iter().try_for_each(|mark| tokens.expect(mark))?;
            }
            ".visible" => kernels.push(Decoder::kernel(&mut tokens, dynamic_shared)?),
            other => return Err(tokens.fault(format!("unknown directive `{other}`"))),
        }
    }
    Ok(kernels)
}

/// A load or a store of words in global or shared memory.
struct Access {
    is_load: bool,
    shared: bool,
    read_only: bool,
    lanes: u32,
}

impl Access {
    fn of(instruction: &str) -> Option<Self> {
        let (verb, rest) = instruction.split_once('.')?;
        let rest = rest.strip_suffix(".f32").or(rest.strip_suffix(".u32"))?;
        let vector = [(".v2", 2), (".v4", 4), ("", 1)];
        let (space, lanes) =
            vector.into_iter().find_map(|(mark, lanes)| Some((rest.strip_suffix(mark)?, lanes)))?;
        let is_known =
            matches!((verb, space), ("ld" | "st", "global" | "shared") | ("ld", "global.nc" | "global.cg"));
        is_known.then(|| Self {
            is_load: verb == "ld",
            shared: space == "shared",
            read_only: space == "global.nc",
            lanes,
        })
    }
}

/// The names that a pair of braces holds.
#[derive(Default)]
struct Scope<'a> {
    registers: HashMap<String, Register>,
    labels: HashMap<&'a str, usize>,
    /// The instructions that still need their label's place.
    jumps: Vec<(usize, &'a str)>,
}

#[derive(Default)]
struct Decoder<'a> {
    kernel: Kernel,
    /// Each of the kernel's parameters, with its type.
    parameters: HashMap<&'a str, (Register, &'a str)>,
    /// The innermost is last.
    scopes: Vec<Scope<'a>>,
    /// The last list of `.branchtargets`, after its name.
    targets: (&'a str, Vec<&'a str>),
    constants: HashMap<u64, Register>,
    guard: Option<(Register, bool)>,
    line: usize,
}

impl<'a> Decoder<'a> {
    fn kernel(tokens: &mut Tokens<'a>, dynamic_shared: Option<&str>) -> Result<Kernel, Fault> {
        tokens.expect(".entry")?;
        let name = tokens.next()?.into();
        // The first shared variable is the one whose size a launch gives.
        let kernel = Kernel { name, registers: vec![0; SPECIAL.len()], shared: vec![0], ..Kernel::default() };
        let mut decoder = Self { kernel, scopes: vec![Scope::default()], ..Self::default() };
        if let Some(name) = dynamic_shared {
            let address = decoder.constant(Memory::shared_address(0));
            decoder.declare(name.into(), address, tokens)?;
        }
        for (kind, name) in tokens.signature(".param")? {
            let size = match kind {
                ".u32" | ".f32" => 4,
                ".u64" => 8,
                _ => return Err(tokens.fault(format!("unknown parameter type `{kind}`"))),
            };
            let register = decoder.register(UNWRITTEN);
            decoder.kernel.parameters.push((register, size));
            decoder.parameters.insert(name, (register, kind));
        }
        let mut block = |directive| -> Result<_, Fault> {
            if !tokens.take(directive) {
                return Ok(None);
            }
            let threads = tokens.number()?;
            [",", "1", ",", "1"].into_iter().try_for_each(|word| tokens.expect(word))?;
            Ok(Some(threads))
        };
        decoder.kernel.required_threads = block(".reqntid")?;
        decoder.kernel.most_threads = block(".maxntid")?;
        // These only steer the assembler's use of registers.
        if tokens.take(".minnctapersm") || tokens.take(".maxnreg") {
            tokens.number()?;
        }
        tokens.expect("{")?;
        decoder.block(tokens)?;
        decoder.emit(Action::Exit);
        match decoder.scope().jumps.first() {
            Some((_, label)) => Err(format!("there is no label `{label}`")),
            None => Ok(decoder.kernel),
        }
    }

    /// What follows an opening brace, up to its partner.
    fn block(&mut self, tokens: &mut Tokens<'a>) -> Result<(), Fault> {
        self.scopes.push(Scope::default());
        while !tokens.take("}") {
            if tokens.take("{") {
                self.block(tokens)?;
                continue;
            }
            if tokens.take("@") {
                let wanted = !tokens.take("!");
                self.guard = Some((self.named(tokens)?, wanted));
            }
            let word = tokens.next()?;
            self.line = tokens.line;
            if !tokens.take(":") {
                self.statement(word, tokens)?;
            } else if tokens.take(".branchtargets") {
                self.targets = (word, tokens.list(";", Tokens::next)?);
            } else {
                let place = self.kernel.code.len();
                self.scope().labels.insert(word, place);
            }
            self.guard = None;
        }
        let inner = self.scopes.pop().unwrap_or_default();
        for (jump, label) in inner.jumps {
            match inner.labels.get(label) {
                Some(&place) => self.kernel.code[jump].action = Action::Jump(place),
                None => self.scope().jumps.push((jump, label)),
            }
        }
        Ok(())
    }

    fn statement(&mut self, word: &str, tokens: &mut Tokens<'a>) -> Result<(), Fault> {
        match word {
            ".reg" => return self.declare_registers(tokens),
            ".shared" => self.declare_shared(tokens)?,
            "ret" => self.emit(Action::Exit),
            "bra" => self.jump(tokens.next()?),
            "brx.idx" => {
                let index = self.named(tokens)?;
                let (name, labels) = self.targets.clone();
                tokens.expect(",").and_then(|()| tokens.expect(name))?;
                self.emit(Action::Skip { index, below: labels.len() as u64 });
                labels.into_iter().for_each(|label| self.jump(label));
            }
            "bar.sync" => {
                tokens.expect("0")?;
                self.emit(Action::Barrier);
            }
            "shfl.sync.bfly.b32" => {
                let to = self.named(tokens)?;
                let from = tokens.expect(",").and_then(|()| self.named(tokens))?;
                let distance = tokens.expect(",").and_then(|()| tokens.number())?;
                [",", "31", ","].into_iter().try_for_each(|word| tokens.expect(word))?;
                let members = self.source(tokens)?;
                self.emit(Action::Shuffle { to, from, distance, members });
            }
            "ld.param.u32" | "ld.param.u64" | "ld.param.f32" => self.load_parameter(word, tokens)?,
            "red.global.add.u32" | "red.global.add.u64" => {
                let alignment = if word.ends_with("64") { 8 } else { 4 };
                let at = self.address(false, alignment, tokens)?;
                let from = tokens.expect(",").and_then(|()| self.source(tokens))?;
                self.emit(Action::Add { from, at });
            }
            _ => match Access::of(word) {
                Some(access) => self.access(word, access, tokens)?,
                None => self.compute(word, tokens)?,
            },
        }
        tokens.expect(";")
    }

    fn compute(&mut self, word: &str, tokens: &mut Tokens<'a>) -> Result<(), Fault> {
        let (sources, compute) = arithmetic::instruction(word)
            .ok_or_else(|| tokens.fault(format!("unknown instruction `{word}`")))?;
        let to = self.named(tokens)?;
        let mut from = [self.constant(0); 3];
        for source in &mut from[..sources] {
            tokens.expect(",")?;
            *source = self.source(tokens)?;
        }
        self.emit(Action::Compute { to, from, compute });
        Ok(())
    }

    /// A vector is aligned as a whole, and moves a word at a time.
    fn access(&mut self, word: &str, access: Access, tokens: &mut Tokens<'a>) -> Result<(), Fault> {
        let Access { is_load, shared, read_only, lanes } = access;
        let (registers, first) = if is_load {
            let registers = self.data(lanes, tokens)?;
            tokens.expect(",")?;
            (registers, self.address(shared, 4 * lanes, tokens)?)
        } else {
            let first = self.address(shared, 4 * lanes, tokens)?;
            tokens.expect(",")?;
            (self.data(lanes, tokens)?, first)
        };
        for (lane, register) in (0..).zip(registers) {
            let at = if lane == 0 {
                first
            } else {
                Address { offset: first.offset + 4 * lane, alignment: 4, ..first }
            };
            self.emit(if is_load {
                Action::Load { to: register, at, read_only }
            } else {
                Action::Store { from: register, at, is_float: word.ends_with("f32") }
            });
        }
        Ok(())
    }

    /// `.type %a, %b<4>;`
    fn declare_registers(&mut self, tokens: &mut Tokens<'a>) -> Result<(), Fault> {
        tokens.next()?;
        let names = tokens.list(";", |tokens| {
            let name = tokens.next()?;
            if !tokens.take("<") {
                return Ok(vec![name.to_owned()]);
            }
            let count = tokens.number()?;
            tokens.expect(">").map(|()| (0..count).map(|number| format!("{name}{number}")).collect())
        })?;
        for name in names.into_iter().flatten() {
            let register = self.register(UNWRITTEN);
            self.declare(name, register, tokens)?;
        }
        Ok(())
    }

    /// `.align 16 .f32 name[len]`. The name then stands for the address.
    fn declare_shared(&mut self, tokens: &mut Tokens<'a>) -> Result<(), Fault> {
        [".align", "16", ".f32"].into_iter().try_for_each(|word| tokens.expect(word))?;
        let address = self.constant(Memory::shared_address(self.kernel.shared.len()));
        self.declare(tokens.next()?.into(), address, tokens)?;
        tokens.expect("[")?;
        self.kernel.shared.push(tokens.number()? as usize);
        tokens.expect("]")
    }

    fn declare(&mut self, name: String, register: Register, tokens: &Tokens) -> Result<(), Fault> {
        if self.scope().registers.contains_key(&name) {
            return Err(tokens.fault(format!("`{name}` is declared twice")));
        }
        self.scope().registers.insert(name, register);
        Ok(())
    }

    /// `%register, [name]`
    fn load_parameter(&mut self, word: &str, tokens: &mut Tokens<'a>) -> Result<(), Fault> {
        let to = self.named(tokens)?;
        tokens.expect(",").and_then(|()| tokens.expect("["))?;
        let name = tokens.next()?;
        let Some(&(from, _)) = self.parameters.get(name).filter(|(_, kind)| word.ends_with(kind)) else {
            return Err(tokens.fault(format!("there is no parameter `{name}` for `{word}`")));
        };
        self.emit(Action::Compute { to, from: [from; 3], compute: |value, _, _| Some(value) });
        tokens.expect("]")
    }

    /// The register of a load or a store, or those of a vector's.
    fn data(&mut self, lanes: u32, tokens: &mut Tokens<'a>) -> Result<Vec<Register>, Fault> {
        if lanes == 1 {
            return Ok(vec![self.source(tokens)?]);
        }
        tokens.expect("{")?;
        let registers = tokens.list("}", |tokens| self.named(tokens))?;
        if registers.len() == lanes as usize {
            Ok(registers)
        } else {
            Err(tokens.fault(format!("the vector takes {lanes} registers")))
        }
    }

    /// `[%base]` or `[%base+offset]`
    fn address(&mut self, shared: bool, alignment: u32, tokens: &mut Tokens<'a>) -> Result<Address, Fault> {
        tokens.expect("[")?;
        let base = self.named(tokens)?;
        let offset = if tokens.take("+") { tokens.number()? } else { 0 };
        tokens.expect("]")?;
        Ok(Address { shared, base, offset, alignment })
    }

    fn named(&self, tokens: &mut Tokens<'a>) -> Result<Register, Fault> {
        let name = tokens.next()?;
        let register = self.scopes.iter().rev().find_map(|scope| scope.registers.get(name));
        register.copied().ok_or_else(|| tokens.fault(format!("unknown name `{name}`")))
    }

    /// A register, a special register or a constant.
    fn source(&mut self, tokens: &mut Tokens<'a>) -> Result<Register, Fault> {
        let token = { *tokens }.next()?;
        let value = match token.split_at_checked(2) {
            Some(("0x", digits)) => u64::from_str_radix(digits, 16).ok(),
            Some(("0f", digits)) if digits.len() == 8 => u64::from_str_radix(digits, 16).ok(),
            _ => token.parse().ok(),
        };
        match value.map(|value| self.constant(value)).or(SPECIAL.iter().position(|&name| name == token)) {
            Some(register) => tokens.next().map(|_| register),
            None => self.named(tokens),
        }
    }

    fn scope(&mut self) -> &mut Scope<'a> {
        self.scopes.last_mut().expect("a kernel has a scope")
    }

    fn register(&mut self, value: u64) -> Register {
        self.kernel.registers.push(value);
        self.kernel.registers.len() - 1
    }

    fn constant(&mut self, value: u64) -> Register {
        let register = self.constants.get(&value).copied().unwrap_or_else(|| self.register(value));
        *self.constants.entry(value).or_insert(register)
    }

    /// The label's place is filled in when its scope ends.
    fn jump(&mut self, label: &'a str) {
        let place = self.kernel.code.len();
        self.scope().jumps.push((place, label));
        self.emit(Action::Exit);
    }

    fn emit(&mut self, action: Action) {
        self.kernel.code.push(Instruction { guard: self.guard, action, line: self.line });
    }
}
