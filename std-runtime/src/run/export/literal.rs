//! Values as literals that mean exactly those values.

/// A finite float in hexadecimal, which C must convert exactly. It need not round a decimal one correctly.
pub(super) fn c_float(value: f32) -> String {
    let (sign, bits) = (if value.is_sign_negative() { "-" } else { "" }, value.abs().to_bits());
    let (exponent, fraction) = ((bits >> 23).cast_signed(), (bits & 0x7f_ffff) << 1);
    match exponent {
        0 if fraction == 0 => format!("{sign}0.0f"),
        0 => format!("{sign}0x0.{fraction:06x}p-126f"),
        _ => format!("{sign}0x1.{fraction:06x}p{:+}f", exponent - 127),
    }
}

/// UTF-8 in octal escapes, which end after three digits whatever follows. `?` could start a trigraph.
pub(super) fn c_string(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b' '..=b'~' if !b"\"\\?".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", text.bytes().map(escape).collect::<String>())
}

/// The shortest decimal that Rust reads back as the same finite float.
pub(super) fn rust_float(value: f32) -> String {
    format!("{value:?}")
}

pub(super) fn rust_string(text: &str) -> String {
    format!("\"{}\"", text.escape_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_are_written_as_c_prints_them() {
        let cases = [
            (0.1, "0x1.99999ap-4f"),
            (-1.0, "-0x1.000000p+0f"),
            (-0.0, "-0.0f"),
            (f32::MAX, "0x1.fffffep+127f"),
            (f32::MIN_POSITIVE, "0x1.000000p-126f"),
            (f32::from_bits(1), "0x0.000002p-126f"),
        ];
        cases.into_iter().for_each(|(value, literal)| assert_eq!(c_float(value), literal));
    }

    #[test]
    fn text_cannot_leave_its_literal() {
        let text = "\"; */ \\\n??/é1";
        assert_eq!(c_string(text), r#""\042; */ \134\012\077\077/\303\2511""#);
        assert_eq!(rust_string(text), r#""\"; */ \\\n??/\u{e9}1""#);
    }
}
