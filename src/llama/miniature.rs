//! Makes a miniature's model file from its description and a fixed seed.

use fastrand::Rng;
use half::{bf16, f16};

use super::gguf::{self, Value, Writer};
use crate::manifests::miniatures::{Family, Form, MINIATURES, Setting, Type};

const SEED: u64 = 1;
/// Three special tokens, and one for each byte.
pub const VOCABULARY: usize = 259;

/// `weights` is one type to use in place of the family's own.
pub fn write(family: &Family, weights: Option<&str>) -> Vec<u8> {
    let mut writer = Writer::default();
    let mut random = Rng::with_seed(SEED);
    writer.set("general.architecture", Value::Text(&family.architecture));
    let common = MINIATURES.common.settings.iter().filter(|(key, _)| !family.settings.contains_key(*key));
    for (key, setting) in common.chain(&family.settings) {
        let value = match setting {
            Setting::Flag(flag) => Value::Flag(*flag),
            Setting::Count(count) => Value::Count(*count),
            Setting::Number(number) => Value::Number(*number),
            Setting::Counts(counts) => Value::Counts(counts),
        };
        writer.set(&format!("{}.{key}", family.architecture), value);
    }
    add_tokenizer(&mut writer);
    let mut types = family.types.iter().map(|kind| weights.unwrap_or(kind)).cycle();
    for tensor in MINIATURES.common.tensors.iter().chain(&family.tensors) {
        let (count, deviation) = (
            tensor.shape.iter().product::<u64>() as usize,
            tensor.gain.unwrap_or(1.0) / (tensor.shape[0] as f32).sqrt(),
        );
        for name in expand(&tensor.name) {
            let kind = tensor.fill.map(|_| "F32").or(tensor.kind.as_deref()).or_else(|| types.next()).unwrap_or("F32");
            let kind = &MINIATURES.types[kind];
            let data = tensor
                .fill
                .map_or_else(|| blocks(kind, count, deviation, &mut random), |fill| fill.to_le_bytes().repeat(count));
            writer.add(gguf::Tensor { name: &name, shape: &tensor.shape, type_id: kind.id, data: &data });
        }
    }
    writer.finish()
}

fn add_tokenizer(writer: &mut Writer) {
    const UNKNOWN: i32 = 2;
    const CONTROL: i32 = 3;
    const BYTE: i32 = 6;
    let tokens: Vec<_> = ["<unk>", "<s>", "</s>"]
        .map(String::from)
        .into_iter()
        .chain((0..=255).map(|byte| format!("<0x{byte:02X}>")))
        .collect();
    writer.set("tokenizer.ggml.model", Value::Text("llama"));
    writer.set("tokenizer.ggml.tokens", Value::Texts(&tokens));
    writer.set("tokenizer.ggml.scores", Value::Numbers(&[0.0; VOCABULARY]));
    writer.set("tokenizer.ggml.token_type", Value::Counts(&[&[UNKNOWN, CONTROL, CONTROL][..], &[BYTE; 256]].concat()));
    writer.set("tokenizer.ggml.add_bos_token", Value::Flag(false));
    writer.set("tokenizer.ggml.add_space_prefix", Value::Flag(false));
}

/// `count` random values with a mean of about 0.
fn blocks(kind: &Type, count: usize, deviation: f32, random: &mut Rng) -> Vec<u8> {
    let mut data = vec![0; count / kind.block.0 * kind.block.1];
    random.fill(&mut data);
    data.iter_mut().filter(|byte| Some(**byte) == kind.never).for_each(|byte| *byte += 1);
    let scale = deviation / kind.spread.unwrap_or(1.0);
    for block in data.chunks_exact_mut(kind.block.1) {
        let mut uniform = || (random.f32() - 0.5) * 12f32.sqrt() * deviation;
        let half = f16::from_f32(scale);
        let place = &mut block[kind.scale_at..];
        match kind.form {
            Form::PlainF32 => place.copy_from_slice(&uniform().to_le_bytes()),
            Form::PlainF16 => place.copy_from_slice(&f16::from_f32(uniform()).to_le_bytes()),
            Form::PlainBf16 => place.copy_from_slice(&bf16::from_f32(uniform()).to_le_bytes()),
            Form::F16 => place[..2].copy_from_slice(&half.to_le_bytes()),
            Form::E8m0 => place[0] = (127.0 + scale.log2().round()) as u8,
            Form::PlainE4m3 => place[0] = e4m3(uniform()),
            Form::E4m3 => place[..4].fill(e4m3(scale)),
            Form::Nibbles => (0..4).for_each(|word| {
                place[2 * word + 1] = place[2 * word + 1] & 15 | ((half.to_bits() >> (4 * word)) as u8) << 4
            }),
        }
        if let Some((offset, multiple)) = kind.minimum {
            block[offset..offset + 2].copy_from_slice(&f16::from_f32(scale * multiple).to_le_bytes());
        }
    }
    data
}

/// Near enough for random weights, and never 0 or the byte that stands for no number.
fn e4m3(value: f32) -> u8 {
    (8.0 * (7.0 + value.abs().log2())).round().clamp(1.0, 126.0) as u8 | u8::from(value < 0.0) << 7
}

/// `a.{b,c}` gives `a.b` and `a.c`.
fn expand(name: &str) -> Vec<String> {
    let Some((start, (choices, end))) =
        name.split_once('{').and_then(|(start, rest)| Some((start, rest.split_once('}')?)))
    else {
        return vec![name.into()];
    };
    choices.split(',').flat_map(|choice| expand(&format!("{start}{choice}{end}"))).collect()
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;
    use crate::manifests::agreement::AGREEMENT;

    #[test]
    fn every_family_is_written_whole_the_same_each_time_and_is_known_by_its_keys() {
        for family in &MINIATURES.families {
            let file = write(family, None);
            assert_eq!(gguf::defect(Cursor::new(&file)), None);
            assert_eq!(AGREEMENT.families_of(&gguf::keys(Cursor::new(&file)).unwrap()), [&family.name]);
            assert!(file == write(family, None));
        }
    }
}
