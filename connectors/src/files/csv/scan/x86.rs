//! The scan, compiled for processors that compare 32 or 64 bytes at once.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use super::{Scan, push_places};

type ScanFn = unsafe fn(&[u8], [u8; 4]) -> Scan;

/// The scan in each way that this processor has, the quickest first. They are all the same.
pub(super) fn scans(bytes: &[u8], wanted: [u8; 4]) -> impl Iterator<Item = Scan> {
    let has_32 =
        is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi1") && is_x86_feature_detected!("popcnt");
    let has_64 = has_32 && is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vbmi2");
    let ways: [(bool, ScanFn); 2] = [(has_64, by_64), (has_32, by_32)];
    // SAFETY: the processor has every feature that the way is compiled for.
    ways.into_iter().filter(|(is_able, _)| *is_able).map(move |(_, way)| unsafe { way(bytes, wanted) })
}

#[target_feature(enable = "avx2,bmi1,popcnt")]
fn by_32(bytes: &[u8], wanted: [u8; 4]) -> Scan {
    let classify = |block: &[u8; 64]| {
        let [low, high]: [__m256i; 2] = bytemuck::cast(*block);
        let half = |half, byte: u8| {
            u64::from(_mm256_movemask_epi8(_mm256_cmpeq_epi8(half, _mm256_set1_epi8(byte as i8))) as u32)
        };
        let mask = |byte: u8| half(low, byte) | half(high, byte) << 32;
        [mask(wanted[0]), mask(wanted[1]), mask(wanted[2]), mask(wanted[3])]
    };
    Scan::with(bytes, wanted, classify, push_places)
}

#[target_feature(enable = "avx512bw,avx512vbmi2,bmi1,popcnt")]
fn by_64(bytes: &[u8], wanted: [u8; 4]) -> Scan {
    let classify = |block: &[u8; 64]| {
        let mask = |byte: u8| _mm512_cmpeq_epi8_mask(bytemuck::cast(*block), _mm512_set1_epi8(byte as i8));
        [mask(wanted[0]), mask(wanted[1]), mask(wanted[2]), mask(wanted[3])]
    };
    let every_place: __m512i = bytemuck::cast(std::array::from_fn::<u8, 64, _>(|place| place as u8));
    let push_places = |out: &mut Vec<u32>, bits: u64, first: u32| {
        let len = out.len() + bits.count_ones() as usize;
        let mut places = _mm512_maskz_compress_epi8(bits, every_place);
        loop {
            let sixteen = _mm512_cvtepu8_epi32(_mm512_castsi512_si128(places));
            out.extend_from_slice(&bytemuck::cast::<_, [u32; 16]>(_mm512_add_epi32(
                sixteen,
                _mm512_set1_epi32(first as i32),
            )));
            if out.len() >= len {
                return out.truncate(len);
            }
            places = _mm512_alignr_epi32::<4>(places, places);
        }
    };
    Scan::with(bytes, wanted, classify, push_places)
}
