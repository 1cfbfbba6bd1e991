//! One ELF file, reduced to what the dynamic loader looks at.

use super::c_string;
use crate::manifests::rocm::ROCM;
use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::ops::Range;
use std::path::Path;

use goblin::container::Ctx;
use goblin::elf::dynamic::{self as dt, Dynamic};
use goblin::elf::program_header::{PF_X, PT_GNU_STACK, PT_INTERP, PT_LOAD};
use goblin::elf::section_header::{SHT_DYNSYM, SHT_NOBITS};
use goblin::elf::sym::{STB_GLOBAL, STB_LOCAL, Symtab};
use goblin::elf::symver::{VER_FLG_BASE, VER_FLG_WEAK, VerdefSection, VerneedSection, VersymSection};
use goblin::elf::{Elf, ProgramHeader, RelocSection, SectionHeader, header};

/// Far above any real file; they bound what a damaged one can make us hold.
const MOST_NAMES: usize = 2048;
const MOST_IMPORT_BYTES: usize = 32 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Defect {
    #[error("is not an ELF file")]
    NotElf,
    #[error("is truncated")]
    Truncated,
    #[error("cannot be read: {0}")]
    Unreadable(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Machine {
    pub id: u16,
    pub is_64_bit: bool,
}

impl Machine {
    pub const HOST: Self = Self {
        id: if cfg!(target_arch = "aarch64") { header::EM_AARCH64 } else { header::EM_X86_64 },
        is_64_bit: true,
    };

    pub fn name(self) -> String {
        let name = header::machine_to_str(self.id).to_lowercase();
        if self.is_64_bit { name } else { format!("32-bit {name}") }
    }
}

#[derive(Debug, Default)]
pub struct Object {
    pub machine: Machine,
    pub interpreter: Option<String>,
    pub soname: Option<String>,
    pub needed: Vec<String>,
    /// `None` when there is a `runpath`, as the loader then ignores it.
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    pub no_default_folders: bool,
    pub binds_now: bool,
    pub wants_executable_stack: bool,
    /// `None` when the section headers that locate the tables are gone.
    pub symbols: Option<Symbols>,
    /// Where `.hip_fatbin` lies in the file. A kpack library has none.
    pub fatbin: Option<Range<u64>>,
    pub kpack_reference: Option<Vec<u8>>,
    /// Libraries that it cannot work without, but opens by name as it starts.
    pub opens: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Symbols {
    pub defined_versions: Vec<String>,
    pub needed_versions: Vec<VersionNeed>,
    /// Strong undefined symbols that a relocation refers to.
    pub imports: Vec<Import>,
    /// Hashes rather than names, as LLVM alone exports megabytes. A collision can only excuse a missing symbol.
    exports: HashSet<u64>,
}

#[derive(Debug)]
pub struct VersionNeed {
    pub library: String,
    pub version: String,
    pub is_weak: bool,
}

#[derive(Debug)]
pub struct Import {
    pub name: String,
    /// An index into `needed_versions`.
    pub version: Option<usize>,
    /// Reached only through the PLT, so looked up at its first call unless bound now.
    pub is_lazy: bool,
}

#[derive(Hash)]
enum Export<'a> {
    AnyVersion,
    Unversioned,
    Version(&'a str),
}

impl Export<'_> {
    fn key(&self, name: &[u8]) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self, name).hash(&mut hasher);
        hasher.finish()
    }
}

impl Symbols {
    pub fn exports(&self, name: &str, version: Option<&str>) -> bool {
        let has = |export: Export| self.exports.contains(&export.key(name.as_bytes()));
        match version {
            Some(version) => has(Export::Version(version)) || has(Export::Unversioned),
            None => has(Export::AnyVersion),
        }
    }
}

impl Object {
    pub fn read(path: &Path) -> Result<Self, Defect> {
        let unreadable = |error: io::Error| Defect::Unreadable(error.to_string());
        if !path.metadata().map_err(unreadable)?.is_file() {
            return Err(Defect::NotElf);
        }
        let file = std::fs::File::open(path).map_err(unreadable)?;
        // SAFETY: the map is only read, and only until this function returns. Mapping spares reading gigabytes of
        // device code; the price is a SIGBUS if someone truncates the file in that instant.
        let map = unsafe { memmap2::Mmap::map(&file) }.map_err(unreadable)?;
        Self::parse(&map)
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Defect> {
        if !bytes.starts_with(b"\x7fELF") {
            return Err(Defect::NotElf);
        }
        let unreadable = |error: goblin::error::Error| Defect::Unreadable(error.to_string());
        let header = Elf::parse_header(bytes).map_err(|_| Defect::Truncated)?;
        let ctx = Ctx::new(header.container().map_err(unreadable)?, header.endianness().map_err(unreadable)?);
        let machine = Machine { id: header.e_machine, is_64_bit: ctx.is_big() };
        let segments = ProgramHeader::parse(bytes, header.e_phoff as usize, header.e_phnum.into(), ctx)
            .map_err(|_| Defect::Truncated)?;
        let segment = |kind| segments.iter().find(|segment| segment.p_type == kind);
        if segments.iter().any(|load| load.p_type == PT_LOAD && slice(bytes, load.p_offset, load.p_filesz).is_none()) {
            return Err(Defect::Truncated);
        }
        let sections =
            SectionHeader::parse(bytes, header.e_shoff as usize, header.e_shnum.into(), ctx).unwrap_or_default();
        let image = Image { bytes, ctx, segments: &segments, sections: &sections };
        let named = |name| image.section_named(header.e_shstrndx.into(), name);
        let mut object = Self {
            machine,
            interpreter: segment(PT_INTERP).and_then(|found| string(slice(bytes, found.p_offset, found.p_filesz)?, 0)),
            wants_executable_stack: segment(PT_GNU_STACK).is_some_and(|stack| stack.p_flags & PF_X != 0),
            fatbin: named(b".hip_fatbin").map(|found| found.sh_offset..found.sh_offset.saturating_add(found.sh_size)),
            kpack_reference: named(b".rocm_kpack_ref")
                .and_then(|found| slice(bytes, found.sh_offset, found.sh_size.min(1 << 20)))
                .map(<[u8]>::to_vec),
            ..Self::default()
        };
        match Dynamic::parse(bytes, &segments, ctx).map_err(unreadable)? {
            Some(dynamic) => object.read_dynamic(&image, &dynamic)?,
            None => object.symbols = Some(Symbols::default()),
        }
        let constants = || named(b".rodata").and_then(|found| slice(bytes, found.sh_offset, found.sh_size));
        let opened =
            ROCM.opened.iter().filter(|(opener, _)| object.soname.as_ref().is_some_and(|own| own.starts_with(*opener)));
        let names =
            opened.filter_map(|(_, stem)| string(constants()?, memchr::memmem::find(constants()?, stem.as_bytes())?));
        object.opens = names.filter(|name| crate::text::is_plain_name(name) && !name.ends_with('.')).collect();
        Ok(object)
    }

    fn read_dynamic(&mut self, image: &Image, dynamic: &Dynamic) -> Result<(), Defect> {
        let values = |tag| dynamic.dyns.iter().filter(move |entry| entry.d_tag == tag).map(|entry| entry.d_val);
        let value = |tag| values(tag).next_back();
        let table = |address, size| image.at_address(value(address)?, value(size)?);
        let strings = table(dt::DT_STRTAB, dt::DT_STRSZ)
            .ok_or_else(|| Defect::Unreadable("its string table lies outside the file".into()))?;
        let text = |offset: u64| string(strings, offset as usize);
        let flags = |tag| value(tag).unwrap_or(0);

        self.soname = value(dt::DT_SONAME).and_then(text);
        self.needed = values(dt::DT_NEEDED).take(MOST_NAMES).filter_map(text).collect();
        self.runpath = value(dt::DT_RUNPATH).and_then(text);
        self.rpath = value(dt::DT_RPATH).and_then(text).filter(|_| self.runpath.is_none());
        self.no_default_folders = flags(dt::DT_FLAGS_1) & dt::DF_1_NODEFLIB != 0;
        self.binds_now = value(dt::DT_BIND_NOW).is_some()
            || flags(dt::DT_FLAGS) & dt::DF_BIND_NOW != 0
            || flags(dt::DT_FLAGS_1) & dt::DF_1_NOW != 0;

        // Relative relocations come first, name no symbol and are most of a large library's table.
        let relative = flags(dt::DT_RELACOUNT).saturating_mul(24) as usize;
        let eager = table(dt::DT_RELA, dt::DT_RELASZ).and_then(|table| table.get(relative..));
        let mut is_lazy = HashMap::new();
        for (relocations, lazy) in [(table(dt::DT_JMPREL, dt::DT_PLTRELSZ), true), (eager, false)] {
            let relocations = relocations.unwrap_or_default();
            if let Ok(parsed) = RelocSection::parse(relocations, 0, relocations.len(), true, image.ctx) {
                is_lazy.extend(parsed.iter().map(|relocation| (relocation.r_sym, lazy)));
            }
        }
        self.symbols = image.symbols(strings, &is_lazy);
        Ok(())
    }
}

struct Image<'a> {
    bytes: &'a [u8],
    ctx: Ctx,
    segments: &'a [ProgramHeader],
    sections: &'a [SectionHeader],
}

impl Image<'_> {
    fn at_address(&self, address: u64, size: u64) -> Option<&[u8]> {
        self.segments.iter().filter(|segment| segment.p_type == PT_LOAD).find_map(|segment| {
            let inside = address.checked_sub(segment.p_vaddr).filter(|inside| *inside < segment.p_filesz)?;
            slice(self.bytes, segment.p_offset + inside, size)
        })
    }

    fn section_named(&self, names_index: usize, name: &[u8]) -> Option<&SectionHeader> {
        let names = self.sections.get(names_index)?;
        let names = slice(self.bytes, names.sh_offset, names.sh_size)?;
        self.sections.iter().find(|found| found.sh_type != SHT_NOBITS && c_string(names, found.sh_name) == Some(name))
    }

    fn symbols(&self, strings: &[u8], is_lazy: &HashMap<usize, bool>) -> Option<Symbols> {
        let section = self.sections.iter().find(|section| section.sh_type == SHT_DYNSYM)?;
        let entries = slice(self.bytes, section.sh_offset, section.sh_size)?;
        let table =
            Symtab::parse(entries, 0, entries.len() / if self.ctx.is_big() { 24 } else { 16 }, self.ctx).ok()?;
        let versions = VersymSection::parse(self.bytes, self.sections, self.ctx).ok()?;
        let mut symbols = Symbols::default();
        let defined = self.read_definitions(strings, &mut symbols.defined_versions)?;
        let needed = self.read_needs(strings, &mut symbols.needed_versions)?;
        let mut import_bytes = 0;
        for (index, symbol) in table.iter().enumerate().filter(|(_, symbol)| symbol.st_bind() != STB_LOCAL) {
            let name = c_string(strings, symbol.st_name)?;
            let version = versions.as_ref().and_then(|versions| versions.get_at(index)).map_or(0, |v| v.version());
            if symbol.st_shndx != 0 {
                let export = match defined.get(&version) {
                    Some(at) => Export::Version(&symbols.defined_versions[*at]),
                    None => Export::Unversioned,
                };
                symbols.exports.extend([export.key(name), Export::AnyVersion.key(name)]);
            } else if let (STB_GLOBAL, Some(&is_lazy)) = (symbol.st_bind(), is_lazy.get(&index)) {
                import_bytes += name.len();
                if import_bytes > MOST_IMPORT_BYTES {
                    return None;
                }
                let name = String::from_utf8(name.to_vec()).ok()?;
                symbols.imports.push(Import { name, version: needed.get(&version).copied(), is_lazy });
            }
        }
        Some(symbols)
    }

    /// Fills `names`, and maps the file's version numbers to places in it.
    fn read_definitions(&self, strings: &[u8], names: &mut Vec<String>) -> Option<HashMap<u16, usize>> {
        let mut places = HashMap::new();
        let section = VerdefSection::parse(self.bytes, self.sections, self.ctx).ok()?;
        for definition in section.iter().flat_map(VerdefSection::iter).take(MOST_NAMES) {
            if definition.vd_flags & VER_FLG_BASE == 0 {
                places.insert(definition.vd_ndx, names.len());
            }
            names.push(string(strings, definition.iter().next()?.vda_name)?);
        }
        Some(places)
    }

    fn read_needs(&self, strings: &[u8], needs: &mut Vec<VersionNeed>) -> Option<HashMap<u16, usize>> {
        let mut places = HashMap::new();
        let section = VerneedSection::parse(self.bytes, self.sections, self.ctx).ok()?;
        for library in section.iter().flat_map(VerneedSection::iter).take(MOST_NAMES) {
            for need in library.iter().take(MOST_NAMES - needs.len()) {
                places.insert(need.vna_other, needs.len());
                needs.push(VersionNeed {
                    library: string(strings, library.vn_file)?,
                    version: string(strings, need.vna_name)?,
                    is_weak: need.vna_flags & VER_FLG_WEAK != 0,
                });
            }
        }
        Some(places)
    }
}

fn slice(bytes: &[u8], offset: u64, size: u64) -> Option<&[u8]> {
    if size == 0 {
        return Some(&[]);
    }
    bytes.get(usize::try_from(offset).ok()?..usize::try_from(offset.checked_add(size)?).ok()?)
}

fn string(table: &[u8], offset: usize) -> Option<String> {
    c_string(table, offset).map(|bytes| String::from_utf8_lossy(bytes).into_owned())
}
