//! JSON that follows a CRD's schema. Most values are plausible, so that the controllers act on
//! the object, and a few are extreme.

use fastrand::Rng;

use super::nested;
use crate::support::*;

/// With its extremes, an object stays well under what etcd stores.
const BYTES_FOR_EXTREMES: usize = 300_000;

/// The API server takes a number that ends like this for an integer.
const ALMOST_WHOLE: &str = ".0000000001";
/// Most are near the limit of 127, less what lies around the value.
const DEPTHS: [usize; 12] = [50, 100, 115, 119, 120, 121, 122, 123, 124, 128, 200, 3000];
const RESERVED_BY_OUR_PARSER: &str = r#"{"$serde_json::private::RawValue":"["}"#;
const ODD_NUMBERS: [&str; 13] = [
    "0",
    "-1",
    "-0",
    "1.0",
    "1e3",
    "2147483647",
    "2147483648",
    "-2147483648",
    "4294967296",
    "9007199254740991",
    "9223372036854775807",
    "-9223372036854775808",
    "1e300",
];
const ODD_TEXTS: [&str; 25] = [
    "$serde_json::private::RawValue",
    "",
    " ",
    "\0",
    "\n",
    "\u{1b}[2J",
    "é\u{301}😀\u{202e}",
    "\u{feff}",
    "/",
    "..",
    "a/b%2F?#",
    "*",
    "a,b=c",
    "\"'\\",
    "{{.}}",
    "$(A)",
    "-1%",
    "999999999999999999999%",
    "2562047h47m16s",
    "-1s",
    "1e999Ei",
    "~1~0/-",
    "$..*..*[?(@..*)]",
    "[0].map(x, x / x)",
    "&a [*a]",
];
const ODD_TIMES: [&str; 5] = [
    "0000-01-01T00:00:00Z",
    "9999-12-31T23:59:59-23:59",
    "1969-12-31T23:59:59.999999999999Z",
    "2024-02-29t00:00:00z",
    "2024-01-01T00:00:00,5+99:99",
];

pub(super) struct Generator {
    pub(super) random: Rng,
    /// What objects refer to: a namespace, a cluster set and a cluster.
    pub(super) team: String,
    pub(super) cluster: String,
    bytes_left: usize,
    /// One value in this many is extreme.
    rarity: u32,
}

impl Generator {
    pub(super) fn new(seed: u64, team: &str, cluster: &str) -> Self {
        let random = Rng::with_seed(seed);
        Self { random, team: team.into(), cluster: cluster.into(), bytes_left: 0, rarity: 1 }
    }

    pub(super) fn document(&mut self, schema: &Value) -> String {
        self.bytes_left = BYTES_FOR_EXTREMES;
        self.rarity = self.pick(&[3, 10, 30, 100]);
        self.value(schema, "")
    }

    pub(super) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn is_extreme(&mut self) -> bool {
        self.random.u32(..self.rarity) == 0
    }

    fn affords(&mut self, bytes: usize) -> bool {
        self.bytes_left.checked_sub(bytes).map(|left| self.bytes_left = left).is_some()
    }

    fn value(&mut self, schema: &Value, field: &str) -> String {
        if let [_, ..] = items(&schema["enum"]) {
            return self.random.choice(items(&schema["enum"])).unwrap().to_string();
        }
        let is_freeform = schema["x-kubernetes-preserve-unknown-fields"] == true;
        match text(&schema["type"]) {
            _ if field == "manifests" && schema["type"] == "object" => self.spoilt_manifest(),
            "object" if is_freeform => format!(r#"{{"a":{}}}"#, self.freeform()),
            _ if is_freeform => self.freeform(),
            "object" => self.object(schema, field),
            "array" => self.list(schema, field),
            "boolean" => self.random.bool().to_string(),
            "integer" | "number" => self.number(schema),
            "" if self.random.bool() => self.number(schema),
            _ => json!(self.text(schema, field)).to_string(),
        }
    }

    fn object(&mut self, schema: &Value, field: &str) -> String {
        let mut entries = Vec::new();
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let is_required = items(&schema["required"]).contains(&json!(name));
            let is_central = ["workload", "manifests", "placement", "url"].contains(&&**name);
            if is_required || is_central || self.random.u8(..5) < 2 {
                entries.push(format!("{}:{}", json!(name), self.value(property, name)));
            } else if self.is_extreme() {
                entries.push(format!("{}:null", json!(name)));
            }
        }
        if schema["additionalProperties"].is_object() {
            for _ in 0..self.random.usize(..3) {
                let name = self.text(&Value::Null, "key");
                let value = self.value(&schema["additionalProperties"], field);
                entries.push(format!("{}:{value}", json!(name)));
            }
        }
        format!("{{{}}}", entries.join(","))
    }

    fn list(&mut self, schema: &Value, field: &str) -> String {
        let first = self.value(&schema["items"], field);
        let length = match self.is_extreme() {
            true => self.pick(&[0, 0, 2, 100, 2000]),
            false => return format!("[{first}]"),
        };
        let length = if self.affords(length * first.len()) { length } else { 2 };
        let rest = (1..length).map(|_| match length {
            2 => self.value(&schema["items"], field),
            _ => first.clone(),
        });
        let all: Vec<_> = [first.clone()].into_iter().chain(rest).take(length).collect();
        format!("[{}]", all.join(","))
    }

    /// Numbers are few, so they are extreme more often than other values.
    fn number(&mut self, schema: &Value) -> String {
        let least = schema["minimum"].as_f64().unwrap_or(0.0).max(0.0) as u32;
        let plain = least + self.random.u32(..3);
        match self.random.u8(..6) {
            0 => self.pick(&ODD_NUMBERS).into(),
            1 => format!("{}{ALMOST_WHOLE}", plain.max(1)),
            _ => plain.to_string(),
        }
    }

    fn text(&mut self, schema: &Value, field: &str) -> String {
        match (text(&schema["format"]), self.is_extreme()) {
            ("date-time", true) => self.pick(&ODD_TIMES).into(),
            ("date-time", false) => "2026-01-01T00:00:00Z".into(),
            ("byte", true) => self.pick(&["", "AB==", "AA\n==", "-_-_"]).into(),
            ("byte", false) => "AAAA".into(),
            (_, true) if self.random.u8(..4) == 0 => {
                let longest = schema["maxLength"].as_u64().map(|most| most as usize);
                let length = longest.unwrap_or(self.pick(&[63, 64, 253, 254, 5000, 70_000]));
                let unit = self.pick(&["a", "é", "(", "/a", "<"]);
                let length = if self.affords(6 * length) { length } else { 63 };
                unit.chars().cycle().take(length).collect()
            }
            (_, true) => self.pick(&ODD_TEXTS).into(),
            (_, false) => self.plausible(field),
        }
    }

    fn plausible(&mut self, field: &str) -> String {
        let choices: &[&str] = match field {
            "namespace" | "clusterSet" | "clusterSets" => return self.team.clone(),
            "clusterName" | "clusterNames" | "cluster" => return self.cluster.clone(),
            "apiVersion" => &["v1", "v1", "apps/v1"],
            "kind" => &["ConfigMap", "ConfigMap", "Deployment"],
            "group" => &["", "apps"],
            "resource" => &["configmaps", "deployments"],
            "url" => &["https://shop.invalid"],
            "fieldManager" => &["work-agent"],
            "signerName" => &["shop.invalid/signer"],
            "name" => &["o0", "o1", "o2"],
            "type" | "condition" => {
                &["Available", "Applied", "Complete", AVAILABLE, "ManagedClusterJoined"]
            }
            "path" | "fieldPath" | "subPath" | "jsonPointers" => {
                &["/data/key", "/a", "/spec/replicas"]
            }
            "jsonPaths" | "jqPathExpressions" => &[".data", ".spec.replicas"],
            "celExpressions" | "messageExpression" => &["true", "object.kind == ''", "'a'"],
            "minSuccessTime" | "progressDeadline" | "interval" => &["0s", "1s", "1h"],
            "maxFailures" | "maxConcurrency" | "clustersPerDecisionGroup" => &["50%", "100%"],
            "capacity" | "allocatable" | "resourceRequest" => &["1", "500m", "2Gi"],
            _ => &["a", "b", "cpu", "zone"],
        };
        self.pick(choices).into()
    }

    fn freeform(&mut self) -> String {
        match self.random.u8(..6) {
            0 | 1 if self.affords(20_000) => nested(self.pick(&DEPTHS)),
            2 => self.pick(&ODD_NUMBERS).into(),
            3 => self.pick(&["[null,[],{}]", RESERVED_BY_OUR_PARSER]).into(),
            _ => json!(self.text(&Value::Null, "")).to_string(),
        }
    }

    fn spoilt_manifest(&mut self) -> String {
        let manifest = self.manifest();
        match self.random.bool() {
            true => manifest.replacen('{', &format!(r#"{{"extra":{},"#, self.freeform()), 1),
            false => manifest,
        }
    }

    /// A ConfigMap or a Deployment, as a work or a policy's template.
    pub(super) fn manifest(&mut self) -> String {
        let name = self.plausible("name");
        let path = format!("{}/{name}", self.team);
        let value = self.text(&Value::Null, "");
        let mut object = match self.random.bool() {
            true => config_map(&path, &value),
            false => deployment(&path, &value),
        };
        if object["kind"] == "Deployment" {
            object["spec"]["replicas"] = self.pick(&[0, 1, 7, i32::MAX]).into();
        }
        object.to_string()
    }
}
