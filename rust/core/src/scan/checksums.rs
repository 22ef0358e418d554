//! The named validators. Each reads a value's ASCII letters and digits and skips the rest.

pub enum Checksum {
    Luhn,
    Verhoeff,
    Iban,
    Weighted {
        weights: Vec<i64>,
        modulus: i64,
        expected: Vec<u8>,
    },
}

const VERHOEFF_STEP: [usize; 10] = [1, 5, 7, 6, 2, 8, 3, 0, 9, 4];

impl Checksum {
    pub fn holds(&self, value: &[u8]) -> bool {
        let symbols = value.iter().filter(|byte| byte.is_ascii_alphanumeric());
        let digits = value.iter().filter(|byte| byte.is_ascii_digit());
        let digits = digits.map(|digit| usize::from(digit - b'0'));
        match self {
            Self::Luhn => {
                let terms = digits
                    .rev()
                    .enumerate()
                    .map(|(at, digit)| digit << (at % 2));
                terms.map(|term| term / 10 + term % 10).sum::<usize>() % 10 == 0
            }
            Self::Verhoeff => digits.rev().enumerate().fold(0, verhoeff) == 0,
            Self::Iban => {
                let rotated = symbols.clone().skip(4).chain(symbols.take(4));
                let numbers = rotated.filter_map(|&symbol| char::from(symbol).to_digit(36));
                numbers.fold(0, |rest, n| (rest * if n < 10 { 10 } else { 100 } + n) % 97) == 1
            }
            Self::Weighted {
                weights,
                modulus,
                expected,
            } => {
                let terms = digits
                    .zip(weights)
                    .map(|(digit, weight)| digit as i64 * weight);
                let index = terms.sum::<i64>().rem_euclid(*modulus) as usize;
                let mut symbols = symbols.skip_while(|symbol| symbol.is_ascii_alphabetic());
                let check = symbols.nth(weights.len()).map(u8::to_ascii_uppercase);
                check.is_some_and(|check| expected.get(index) == Some(&check))
            }
        }
    }
}

fn verhoeff(product: usize, (place, digit): (usize, usize)) -> usize {
    let digit = (0..place % 8).fold(digit, |digit, _| VERHOEFF_STEP[digit]);
    let turn = if product < 5 {
        product + digit
    } else {
        product + 10 - digit
    };
    turn % 5 + 5 * usize::from((product < 5) != (digit < 5))
}
