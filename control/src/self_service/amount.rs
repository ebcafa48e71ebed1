//! Money as a JSON number, which is what OpenRouter's clients send and expect.

use saltgate_core::money::Money;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::value::RawValue;

/// It is written with all its digits, and never by way of a float.
#[derive(Clone, Copy, Default)]
pub struct Amount(pub Money);

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        RawValue::from_string(self.0.to_string()).map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<'a> Deserialize<'a> for Amount {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?.get().trim_matches('"');
        // Python writes 0.00001 as 1e-05.
        let plain =
            json.parse::<f64>().ok().filter(|_| json.contains(['e', 'E'])).map(|number| number.to_string());
        plain.as_deref().unwrap_or(json).parse().map(Self).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_digit_is_lost_either_way() {
        for (json, written) in
            [("1e-05", "0.00001"), ("\"2.50\"", "2.5"), ("123456789.000000000001", "123456789.000000000001")]
        {
            let amount: Amount = serde_json::from_str(json).unwrap();
            assert_eq!(serde_json::to_string(&amount).unwrap(), written);
        }
        assert!(
            ["true", "1e-13", "1e99", "\"ten\""]
                .iter()
                .all(|json| serde_json::from_str::<Amount>(json).is_err())
        );
    }
}
