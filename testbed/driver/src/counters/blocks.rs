//! The hardware blocks that have counters, and their registers. The addresses are GFX9's.

use super::Unit;
use crate::target::Target;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Block {
    Sq,
    Ta,
    Td,
    Tcp,
    Tcc,
    Tca,
    Spi,
    Cpc,
    Cpf,
    Grbm,
}

use Block::*;

pub const BLOCKS: [Block; 10] = [Sq, Ta, Td, Tcp, Tcc, Tca, Spi, Cpc, Cpf, Grbm];

/// The registers of one counter: the choice of its event, and the halves of its value.
#[derive(Clone, Copy)]
pub enum Register {
    Select,
    Low,
    High,
}

/// The block of a register, the number of its counter there, and which of its registers it is.
pub fn register(address: u32) -> Option<(Block, usize, Register)> {
    BLOCKS.into_iter().find_map(|block| {
        block.counters().iter().enumerate().find_map(|(counter, addresses)| {
            let place = addresses.iter().position(|&known| known == address)?;
            Some((block, counter, [Register::Select, Register::Low, Register::High][place]))
        })
    })
}

impl Block {
    /// As aqlprofile spells it.
    pub fn name(self) -> String {
        format!("{self:?}").to_uppercase()
    }

    /// The addresses of `*_PERFCOUNTERn_SELECT`, `_LO` and `_HI`, for each n.
    #[rustfmt::skip]
    fn counters(self) -> &'static [[u32; 3]] {
        match self {
            Sq => &[
                [0xd9c0, 0xd1c0, 0xd1c1], [0xd9c1, 0xd1c2, 0xd1c3], [0xd9c2, 0xd1c4, 0xd1c5],
                [0xd9c3, 0xd1c6, 0xd1c7], [0xd9c4, 0xd1c8, 0xd1c9], [0xd9c5, 0xd1ca, 0xd1cb],
                [0xd9c6, 0xd1cc, 0xd1cd], [0xd9c7, 0xd1ce, 0xd1cf],
            ],
            Ta => &[[0xdac0, 0xd2c0, 0xd2c1], [0xdac2, 0xd2c2, 0xd2c3]],
            Td => &[[0xdb00, 0xd300, 0xd301], [0xdb02, 0xd302, 0xd303]],
            Tcp => &[
                [0xdb40, 0xd340, 0xd341], [0xdb42, 0xd342, 0xd343],
                [0xdb44, 0xd344, 0xd345], [0xdb45, 0xd346, 0xd347],
            ],
            Tcc => &[
                [0xdb80, 0xd380, 0xd381], [0xdb82, 0xd382, 0xd383],
                [0xdb84, 0xd384, 0xd385], [0xdb85, 0xd386, 0xd387],
            ],
            Tca => &[
                [0xdb90, 0xd390, 0xd391], [0xdb92, 0xd392, 0xd393],
                [0xdb94, 0xd394, 0xd395], [0xdb95, 0xd396, 0xd397],
            ],
            Spi => &[
                [0xd980, 0xd181, 0xd180], [0xd981, 0xd183, 0xd182], [0xd982, 0xd185, 0xd184],
                [0xd983, 0xd187, 0xd186], [0xd988, 0xd189, 0xd188], [0xd989, 0xd18b, 0xd18a],
            ],
            Cpc => &[[0xd809, 0xd006, 0xd007], [0xd803, 0xd004, 0xd005]],
            Cpf => &[[0xd807, 0xd00a, 0xd00b], [0xd805, 0xd008, 0xd009]],
            Grbm => &[[0xd840, 0xd040, 0xd041], [0xd841, 0xd043, 0xd044]],
        }
    }

    /// The `PERF_SEL` field of a select register.
    pub fn event(self, select: u32) -> u32 {
        select & if self == Sq { 0x1ff } else { 0x3ff }
    }

    /// How many instances aqlprofile reports: in each shader engine, or else in each XCC.
    pub fn instances(self, target: &Target) -> u64 {
        match self {
            Ta | Td | Tcp => target.compute_units.div_ceil(target.shader_engines) + 1,
            Tcc => target.counters.as_ref().map_or(0, |it| it.l2_channels_per_xcc),
            Tca => 32,
            Sq | Spi | Cpc | Cpf | Grbm => 1,
        }
    }

    fn engines_per_xcc(self, target: &Target) -> u64 {
        match self {
            Sq | Ta | Td | Tcp | Spi => target.shader_engines / target.xccs,
            Tcc | Tca | Cpc | Cpf | Grbm => 1,
        }
    }

    /// How many separate values each event has.
    pub fn units(self, target: &Target) -> u64 {
        target.xccs * self.engines_per_xcc(target) * self.instances(target)
    }

    /// Numbers the units by XCC, then shader engine, then instance. `None` if there is no such unit,
    /// or if a broadcast leaves several to answer.
    pub fn unit_number(self, target: &Target, unit: Unit) -> Option<u64> {
        let coordinates = [
            (unit.xcc, target.xccs),
            (unit.engine, self.engines_per_xcc(target)),
            (unit.instance, self.instances(target)),
        ];
        coordinates.into_iter().try_fold(0, |number, (index, extent)| {
            let index = index.or((extent == 1).then_some(0)).filter(|&index| index < extent)?;
            Some(number * extent + index)
        })
    }
}
