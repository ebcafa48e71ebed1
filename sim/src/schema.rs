//! Makes up a value that fits a JSON schema.

use serde_json::{Map, Value, json};

/// Bounds the work and the size of one example, however the schema refers to itself.
const MAX_VALUES: usize = 10_000;
const MAX_DEPTH: usize = 32;
const MAX_STRING_CHARS: u64 = 4096;

/// Fails, in the words of vLLM's grammar compiler, on a schema that it cannot follow.
pub fn example(schema: &Value) -> Result<Value, String> {
    Maker { root: schema, values_left: MAX_VALUES, following: Vec::new() }.make(schema, 0)
}

struct Maker<'a> {
    root: &'a Value,
    values_left: usize,
    /// The references being expanded. Meeting one again is a dead end, and optional parts are left out.
    following: Vec<&'a str>,
}

const ENDLESS: &str = "The schema has no small instance";

impl<'a> Maker<'a> {
    fn make(&mut self, schema: &'a Value, depth: usize) -> Result<Value, String> {
        self.values_left = self.values_left.checked_sub(1).filter(|_| depth < MAX_DEPTH).ok_or(ENDLESS)?;
        if let Some(reference) = schema["$ref"].as_str() {
            return self.follow(reference, depth);
        }
        if let Some(fixed) = schema.get("const").or(schema["enum"].get(0)) {
            return Ok(fixed.clone());
        }
        if let Some(options) = ["anyOf", "oneOf", "allOf"].iter().find_map(|key| schema[key].as_array()) {
            for option in options {
                if let Some(value) = self.optional(option, depth)? {
                    return Ok(value);
                }
            }
            return Err(ENDLESS.to_owned());
        }
        let implied = if schema.get("properties").is_some() { "object" } else { "string" };
        match schema["type"].as_str().or(schema["type"][0].as_str()).unwrap_or(implied) {
            "object" => self.object(schema, depth),
            "array" => self.array(schema, depth),
            "string" => Ok(json!(string(schema))),
            "integer" | "number" => Ok(number(schema)),
            "boolean" => Ok(json!(true)),
            "null" => Ok(Value::Null),
            other => Err(format!("Invalid type: {other}")),
        }
    }

    fn optional(&mut self, schema: &'a Value, depth: usize) -> Result<Option<Value>, String> {
        match self.make(schema, depth + 1) {
            Err(problem) if problem == ENDLESS => Ok(None),
            made => made.map(Some),
        }
    }

    fn follow(&mut self, reference: &'a str, depth: usize) -> Result<Value, String> {
        let pointer = reference.trim_start_matches('#');
        let target =
            self.root.pointer(pointer).ok_or_else(|| format!("Pointer '{pointer}' does not exist"))?;
        if self.following.contains(&reference) {
            return Err(ENDLESS.to_owned());
        }
        self.following.push(reference);
        let value = self.make(target, depth + 1);
        self.following.pop();
        value
    }

    fn object(&mut self, schema: &'a Value, depth: usize) -> Result<Value, String> {
        let mut object = Map::new();
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            if let Some(value) = self.optional(property, depth)? {
                object.insert(name.clone(), value);
            } else if schema["required"].as_array().is_some_and(|names| names.iter().any(|n| n == name)) {
                return Err(ENDLESS.to_owned());
            }
        }
        Ok(Value::Object(object))
    }

    fn array(&mut self, schema: &'a Value, depth: usize) -> Result<Value, String> {
        let mut items = Vec::new();
        for item in schema["prefixItems"].as_array().into_iter().flatten() {
            items.push(self.make(item, depth + 1)?);
        }
        while (items.len() as u64) < schema["minItems"].as_u64().unwrap_or(0) {
            items.push(self.make(&schema["items"], depth + 1)?);
        }
        if items.is_empty() && schema["maxItems"] != 0 {
            items.extend(self.optional(&schema["items"], depth)?);
        }
        Ok(Value::Array(items))
    }
}

fn string(schema: &Value) -> String {
    let text = match schema["format"].as_str() {
        Some("date-time") => "2000-01-01T00:00:00Z",
        Some("date") => "2000-01-01",
        Some("time") => "00:00:00Z",
        Some("email") => "simulated@example.com",
        Some("uri") => "https://example.com/simulated",
        Some("uuid") => "00000000-0000-4000-8000-000000000000",
        _ => "simulated",
    };
    let shortest = schema["minLength"].as_u64().unwrap_or(0).min(MAX_STRING_CHARS);
    let length = (text.len() as u64).max(shortest).min(schema["maxLength"].as_u64().unwrap_or(u64::MAX));
    text.chars().cycle().take(length as usize).collect()
}

fn number(schema: &Value) -> Value {
    let bound = |key: &str| schema[key].as_f64();
    let step = bound("multipleOf").unwrap_or(1.0);
    let lowest = bound("exclusiveMinimum").map(|n| (n / step).floor() + 1.0);
    let lowest = lowest.or(bound("minimum").map(|n| (n / step).ceil())).unwrap_or(f64::MIN);
    let highest = bound("exclusiveMaximum").map(|n| (n / step).ceil() - 1.0);
    let highest = highest.or(bound("maximum").map(|n| (n / step).floor())).unwrap_or(f64::MAX);
    let value = match (
        bound("exclusiveMinimum").or(bound("minimum")),
        bound("exclusiveMaximum").or(bound("maximum")),
    ) {
        (Some(low), Some(high)) if lowest > highest => low.midpoint(high),
        _ => lowest.max(1.0).min(highest) * step,
    };
    if value.fract() == 0.0 { json!(value as i64) } else { json!(value) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn examples_fit_their_schemas() {
        let tree = json!({"type": "object", "required": ["children"],
            "properties": {"children": {"type": "array", "items": {"$ref": "#/$defs/tree"}}}});
        let cases = [
            (json!({"enum": ["b", "a"]}), r#""b""#),
            (json!({"type": "string", "maxLength": 3}), r#""sim""#),
            (json!({"type": "integer", "exclusiveMinimum": 10, "multipleOf": 5}), "15"),
            (json!({"type": "integer", "maximum": -3}), "-3"),
            (json!({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}), "0.5"),
            (json!({"type": "array", "minItems": 2, "items": {"type": ["boolean", "null"]}}), "[true,true]"),
            (json!({"properties": {"z": {"type": "null"}, "a": {"const": 1}}}), r#"{"z":null,"a":1}"#),
            (json!({"$ref": "#/$defs/tree", "$defs": {"tree": tree}}), r#"{"children":[]}"#),
        ];
        for (schema, expected) in cases {
            assert_eq!(example(&schema).unwrap().to_string(), expected, "{schema}");
        }
    }

    #[test]
    fn a_schema_without_a_small_instance_is_refused() {
        for schema in [json!({"$ref": "#"}), json!({"type": "array", "minItems": u64::MAX})] {
            assert_eq!(example(&schema), Err(ENDLESS.to_owned()));
        }
    }
}
