//! The parts of an image's name: `registry/repository:tag@digest`.

use serde_json::Value;
use towline_api::overrides::{ImageOverrider, ImagePart, Operator};

pub(super) fn change(image: &mut Value, change: &ImageOverrider) -> Result<(), String> {
    let name = image.as_str().ok_or("an image's path leads to no text")?;
    let (name, digest) = name.split_once('@').unwrap_or((name, ""));
    let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
    let (registry, rest) =
        name.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or(("", name));
    let (repository, tag) = rest.split_once(':').unwrap_or((rest, ""));
    let [mut registry, mut repository, mut tag, mut digest] =
        [registry, repository, tag, digest].map(str::to_owned);
    let changed = |old: &str| match change.operator {
        Operator::Add => format!("{old}{}", change.value),
        Operator::Replace => change.value.clone(),
        Operator::Remove => String::new(),
    };
    match change.component {
        ImagePart::Registry => registry = changed(&registry),
        ImagePart::Repository => repository = changed(&repository),
        // The old digest would go on deciding what runs.
        ImagePart::Tag => match changed(if tag.is_empty() { &digest } else { &tag }) {
            new if new.is_empty() || is_tag(&new) => (tag, digest) = (new, String::new()),
            new if is_digest(&new) => (tag, digest) = (String::new(), new),
            new => return Err(format!("{new:?} is neither a tag nor a digest")),
        },
    }
    let with = |before: &str, part: &str, after: &str| {
        if part.is_empty() { String::new() } else { format!("{before}{part}{after}") }
    };
    *image = [with("", &registry, "/"), repository, with(":", &tag, ""), with("@", &digest, "")]
        .concat()
        .into();
    Ok(())
}

fn is_tag(text: &str) -> bool {
    text.len() <= 128
        && !text.starts_with(['.', '-'])
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

fn is_digest(text: &str) -> bool {
    text.split_once(':').is_some_and(|(algorithm, hex)| {
        is_tag(algorithm) && hex.len() >= 32 && hex.chars().all(|c| c.is_ascii_hexdigit())
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn changed(
        image: &str,
        component: ImagePart,
        operator: Operator,
        value: &str,
    ) -> Result<Value, String> {
        let mut image = image.into();
        change(
            &mut image,
            &ImageOverrider { component, operator, value: value.into(), predicate: None },
        )
        .map(|()| image)
    }

    #[test]
    fn each_part_changes_alone() {
        use {ImagePart::*, Operator::*};
        let digest = format!("sha256:{}", "a".repeat(64));
        for (image, part, operator, value, expected) in [
            ("team/web:1", Registry, Replace, "r.example", "r.example/team/web:1"),
            ("localhost:5000/web", Registry, Remove, "", "web"),
            ("r.example/web:1@D", Registry, Add, ":443", "r.example:443/web:1@D"),
            ("r.example/web:1@D", Repository, Replace, "a/b", "r.example/a/b:1@D"),
            ("web:1@D", Tag, Replace, "2", "web:2"),
            ("web:1", Tag, Replace, "D", "web@D"),
            ("web@D", Tag, Remove, "", "web"),
        ] {
            let [image, value, expected] =
                [image, value, expected].map(|text| text.replace('D', &digest));
            assert_eq!(changed(&image, part, operator, &value), Ok(expected.into()));
        }
        assert!(changed("web", Tag, Replace, "a b").is_err());
    }

    proptest! {
        #[test]
        fn any_name_is_taken_apart_and_put_together_again(image in "([a-c.é]{1,4}(:1)?/){0,3}[a-cé]{1,3}(:[a-c1]{1,3})?(@[a-c:]{1,4})?") {
            prop_assert_eq!(changed(&image, ImagePart::Repository, Operator::Add, ""), Ok(image.as_str().into()));
        }
    }
}
