//! Matrix products. Each sum is made in double precision and rounded once.

use crate::executor::instruction::{Matrix, Operand};
use crate::executor::semantics::matrix::{Element, Place};
use crate::executor::wave::Wave;

pub fn multiply(matrix: &Matrix, wave: &mut Wave) -> Result<(), String> {
    let shape = &matrix.shape;
    wave.require_all_lanes()?;
    if shape.repeats_inputs() {
        matrix.factors.iter().try_for_each(|&factor| check_copies(factor, wave))?;
    }
    // All is read before anything is written, since the result may replace a source.
    let mut sums = Vec::new();
    for block in 0..shape.blocks {
        let [rows, columns] = [0, 1].map(|at| {
            let places = (0..shape.size * shape.depth)
                .map(|index| shape.input_place(block, index / shape.depth, index % shape.depth));
            let values = places.map(|it| read(matrix.factors[at], shape.inputs[at], it, wave));
            values.collect::<Vec<_>>()
        });
        for (i, row) in rows.chunks(shape.depth).enumerate() {
            for (j, column) in columns.chunks(shape.depth).enumerate() {
                let place = shape.output_place(block, i, j);
                let addend = read(matrix.addend, shape.output, place, wave);
                sums.push((place, row.iter().zip(column).fold(addend, |sum, (a, b)| sum + a * b)));
            }
        }
    }
    for (place, sum) in sums {
        write(matrix.result, shape.output, place, sum, wave);
    }
    Ok(())
}

fn check_copies(factor: Operand, wave: &Wave) -> Result<(), String> {
    for number in factor.vectors() {
        let lanes = &wave.vectors[number][..wave.lanes];
        if lanes.chunks(16).any(|copy| copy != &lanes[..16]) {
            return Err(format!("v{number} does not repeat its first 16 lanes"));
        }
    }
    Ok(())
}

fn read(operand: Operand, element: Element, place: Place, wave: &Wave) -> f64 {
    let bits = match operand {
        Operand::Vector { first, .. } => {
            let (first, count) =
                (first + place.bit as u32 / 32, element.bits().div_ceil(32) as u32);
            wave.get_lane(Operand::Vector { first, count }, place.lane) >> (place.bit % 32)
        }
        constant => wave.get(constant),
    };
    element.value(bits)
}

fn write(operand: Operand, element: Element, place: Place, value: f64, wave: &mut Wave) {
    let registers = &mut wave.vectors[operand.vectors()][place.bit / 32..];
    let bits = element.encode(value) << (place.bit % 32);
    let mask = u64::MAX >> (64 - element.bits()) << (place.bit % 32);
    for (word, register) in registers[..element.bits().div_ceil(32)].iter_mut().enumerate() {
        let part = |wide: u64| (wide >> (32 * word)) as u32;
        register[place.lane] = register[place.lane] & !part(mask) | part(bits);
    }
}
