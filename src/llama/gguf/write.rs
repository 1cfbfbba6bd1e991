//! Writes a small model file in memory.

use super::{ARRAY, MAGIC, STRING};

const VERSION: u32 = 3;
const ALIGNMENT: usize = 32;
const UNSIGNED: u32 = 4;
const SIGNED: u32 = 5;
const FLOAT: u32 = 6;
const BOOLEAN: u32 = 7;

pub enum Value<'a> {
    Flag(bool),
    Count(u32),
    Number(f32),
    Text(&'a str),
    Counts(&'a [i32]),
    Numbers(&'a [f32]),
    Texts(&'a [String]),
}

pub struct Tensor<'a> {
    pub name: &'a str,
    pub shape: &'a [u64],
    pub type_id: u32,
    pub data: &'a [u8],
}

#[derive(Default)]
pub struct Writer {
    settings: Vec<Vec<u8>>,
    tensors: Vec<Vec<u8>>,
    data: Vec<u8>,
}

impl Writer {
    pub fn set(&mut self, key: &str, value: Value) {
        let array = |kind: u32, items: Vec<Vec<u8>>| {
            (ARRAY, [kind.to_le_bytes().into(), count(items.len()), items.concat()].concat())
        };
        let (kind, bytes) = match value {
            Value::Flag(flag) => (BOOLEAN, vec![flag.into()]),
            Value::Count(number) => (UNSIGNED, number.to_le_bytes().into()),
            Value::Number(number) => (FLOAT, number.to_le_bytes().into()),
            Value::Text(text) => (STRING, string(text)),
            Value::Counts(numbers) => array(SIGNED, numbers.iter().map(|number| number.to_le_bytes().into()).collect()),
            Value::Numbers(numbers) => array(FLOAT, numbers.iter().map(|number| number.to_le_bytes().into()).collect()),
            Value::Texts(texts) => array(STRING, texts.iter().map(|text| string(text)).collect()),
        };
        self.settings.push([string(key), kind.to_le_bytes().into(), bytes].concat());
    }

    pub fn add(&mut self, Tensor { name, shape, type_id, data }: Tensor) {
        let sizes = shape.iter().flat_map(|size| size.to_le_bytes()).collect();
        let dimensions = (shape.len() as u32).to_le_bytes().into();
        self.tensors
            .push([string(name), dimensions, sizes, type_id.to_le_bytes().into(), count(self.data.len())].concat());
        self.data.extend(data);
        align(&mut self.data);
    }

    pub fn finish(self) -> Vec<u8> {
        let counts = [count(self.tensors.len()), count(self.settings.len())].concat();
        let mut file =
            [MAGIC, &VERSION.to_le_bytes()[..], &counts, &self.settings.concat(), &self.tensors.concat()].concat();
        align(&mut file);
        file.extend(self.data);
        file
    }
}

fn count(number: usize) -> Vec<u8> {
    (number as u64).to_le_bytes().into()
}

fn string(text: &str) -> Vec<u8> {
    [&count(text.len()), text.as_bytes()].concat()
}

fn align(bytes: &mut Vec<u8>) {
    bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
}
