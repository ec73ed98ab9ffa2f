//! A compressed bundle. It is written again in the version and by the method that it came in, which
//! its program's runtime is known to read.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::unix::fs::FileExt;

use crate::Error;

pub const MAGIC: &[u8; 4] = b"CCOB";
const ZLIB: u16 = 0;
const ZSTD: u16 = 1;
/// The first bytes of the plain bundle's MD5.
const HASH_BYTES: usize = 8;

#[derive(Clone, Copy)]
pub struct Compression {
    version: u16,
    method: u16,
    plain_bytes: u64,
}

impl Compression {
    /// Of the header's two sizes: the whole's, and the plain bundle's.
    fn widths(version: u16) -> Option<[usize; 2]> {
        [[0, 4], [4, 4], [8, 8]].get(usize::from(version).checked_sub(1)?).copied()
    }

    /// The header, after its magic.
    pub fn read(source: &mut impl Read) -> Result<Self, Error> {
        let mut number = |width: usize| {
            let mut bytes = [0; 8];
            source.read_exact(&mut bytes[..width]).map(|()| u64::from_le_bytes(bytes))
        };
        let (version, method) = (number(2)? as u16, number(2)? as u16);
        let [whole, plain] = Self::widths(version)
            .filter(|_| method <= ZSTD)
            .ok_or(Error::Compression(version, method))?;
        let (_, plain_bytes, _) = (number(whole)?, number(plain)?, number(HASH_BYTES)?);
        Ok(Self { version, method, plain_bytes })
    }

    /// Leaves `source` at the end of the compressed data.
    pub fn unpack(
        self,
        source: &mut impl BufRead,
        read: impl FnOnce(&mut dyn Read) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let decoder: Box<dyn Read> = match self.method {
            ZLIB => Box::new(flate2::bufread::ZlibDecoder::new(source)),
            _ => Box::new(zstd::Decoder::with_buffer(source)?.single_frame()),
        };
        let mut plain = decoder.take(self.plain_bytes.saturating_add(1));
        read(&mut plain)?;
        io::copy(&mut plain, &mut io::sink())?;
        if plain.limit() == 1 {
            Ok(())
        } else {
            Err(Error::damaged("it does not unpack to its stated size"))
        }
    }

    pub fn pack(self, mut plain: File, out: &mut File) -> Result<(), Error> {
        let start = out.stream_position()?;
        let [whole_width, plain_width] = Self::widths(self.version).unwrap_or_default();
        let mut header =
            [&MAGIC[..], &self.version.to_le_bytes(), &self.method.to_le_bytes()].concat();
        out.write_all(&vec![0; header.len() + whole_width + plain_width + HASH_BYTES])?;
        let mut hash = md5::Context::new();
        plain.rewind()?;
        let plain_bytes = io::copy(&mut plain, &mut hash)?;
        plain.rewind()?;
        if self.method == ZLIB {
            io::copy(
                &mut flate2::bufread::ZlibEncoder::new(
                    BufReader::new(plain),
                    flate2::Compression::fast(),
                ),
                out,
            )?;
        } else {
            let mut encoder = zstd::Encoder::new(&mut *out, 1)?;
            encoder.set_pledged_src_size(Some(plain_bytes))?;
            io::copy(&mut plain, &mut encoder)?;
            encoder.finish()?;
        }
        if plain_width == 4 && plain_bytes > u32::MAX.into() {
            return Err(Error::Host(
                "with probes, a bundle is past the 4 GB of its format; choose kernels with -k",
            ));
        }
        header.extend(&(out.stream_position()? - start).to_le_bytes()[..whole_width]);
        header.extend(&plain_bytes.to_le_bytes()[..plain_width]);
        header.extend(&hash.finalize()[..HASH_BYTES]);
        Ok(out.write_all_at(&header, start)?)
    }
}
