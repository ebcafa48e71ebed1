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
        // What a client has computed may be 1e-05, or 0.30000000000000004.
        let rounded =
            |error| json.parse::<f64>().map_or(Err(error), |number| format!("{number:.12}").parse());
        json.parse().or_else(rounded).map(Self).map_err(|error| de::Error::custom(format!("limit: {error}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_digit_is_lost_either_way() {
        for (json, written) in [
            ("1e-05", "0.00001"),
            ("0.30000000000000004", "0.3"),
            ("\"2.50\"", "2.5"),
            ("123456789.000000000001", "123456789.000000000001"),
        ] {
            let amount: Amount = serde_json::from_str(json).unwrap();
            assert_eq!(serde_json::to_string(&amount).unwrap(), written);
        }
        assert!(["true", "1e99", "\"ten\""].iter().all(|json| serde_json::from_str::<Amount>(json).is_err()));
    }
}
