//! One column of a matrix.

const MISSING: u32 = u32::MAX;

/// A number for each dispatch, or NaN. Most counts are small, so take half the room of a double.
#[derive(Clone, Debug)]
pub struct Counts(Form);

#[derive(Clone, Debug)]
enum Form {
    Narrow(Vec<u32>),
    Wide(Vec<f64>),
}

impl Default for Counts {
    fn default() -> Self {
        Self(Form::Narrow(Vec::new()))
    }
}

#[inline]
fn widened(count: u32) -> f64 {
    if count == MISSING { f64::NAN } else { count.into() }
}

impl Counts {
    fn len(&self) -> usize {
        match &self.0 {
            Form::Narrow(counts) => counts.len(),
            Form::Wide(counts) => counts.len(),
        }
    }

    /// The count in `row`, or NaN if it is missing, as is any row past the last that was set.
    #[inline]
    pub fn get(&self, row: usize) -> f64 {
        match &self.0 {
            Form::Narrow(counts) => counts.get(row).map_or(f64::NAN, |&count| widened(count)),
            Form::Wide(counts) => counts.get(row).copied().unwrap_or(f64::NAN),
        }
    }

    /// Fills `out` with the rows from `first` on.
    pub fn load(&self, first: usize, out: &mut [f64]) {
        let first = first.min(self.len());
        let (known, rest) = out.split_at_mut(out.len().min(self.len() - first));
        match &self.0 {
            Form::Narrow(counts) => known
                .iter_mut()
                .zip(&counts[first..])
                .for_each(|(out, &count)| *out = widened(count)),
            Form::Wide(counts) => known.copy_from_slice(&counts[first..first + known.len()]),
        }
        rest.fill(f64::NAN);
    }

    /// The rows whose number is below zero.
    pub fn negative_rows(&self) -> impl Iterator<Item = usize> {
        let counts = match &self.0 {
            Form::Narrow(_) => &[][..],
            Form::Wide(counts) => counts,
        };
        (0..counts.len()).filter(|&row| counts[row] < 0.0)
    }

    /// Gives a row its number.
    #[inline]
    pub fn set(&mut self, row: usize, value: f64) {
        match &mut self.0 {
            Form::Narrow(counts) if row == counts.len() && widened(value as u32) == value => {
                counts.push(value as u32)
            }
            Form::Wide(counts) if row == counts.len() => counts.push(value),
            _ => self.set_slowly(row, value),
        }
    }

    /// Adds rows at the column's end.
    pub fn extend(&mut self, values: impl ExactSizeIterator<Item = f64> + Clone) {
        let (first, mut fits) = (self.len(), true);
        if let Form::Narrow(counts) = &mut self.0 {
            counts.extend(values.clone().map(|value| {
                fits &= widened(value as u32) == value;
                value as u32
            }));
            if fits {
                return;
            }
        }
        values.zip(first..).for_each(|(value, row)| self.set(row, value));
    }

    fn set_slowly(&mut self, row: usize, value: f64) {
        let length = self.len().max(row + 1);
        match &mut self.0 {
            Form::Narrow(counts) if value.is_nan() || widened(value as u32) == value => {
                counts.resize(length, MISSING);
                counts[row] = if value.is_nan() { MISSING } else { value as u32 };
            }
            Form::Narrow(counts) => {
                self.0 = Form::Wide(counts.iter().copied().map(widened).collect());
                self.set_slowly(row, value);
            }
            Form::Wide(counts) => {
                counts.resize(length, f64::NAN);
                counts[row] = value;
            }
        }
    }
}

impl FromIterator<f64> for Counts {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut counts = Self::default();
        values.into_iter().enumerate().for_each(|(row, value)| counts.set(row, value));
        counts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_comes_back_as_it_was() {
        let values = [0.0, 7.0, f64::NAN, 4_294_967_294.0, 4_294_967_295.0, 0.5, -1.0, 1e18];
        for length in 0..=values.len() {
            let mut out = [0.0; 9];
            values[..length].iter().copied().collect::<Counts>().load(0, &mut out);
            assert_eq!(format!("{:?}", &out[..length]), format!("{:?}", &values[..length]));
            assert!(out[length..].iter().all(|value| value.is_nan()));
        }
    }
}
