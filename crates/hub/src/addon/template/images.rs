//! Image mirrors.

use serde::Deserialize;
use towline_api::addon_template::ImageMirror;

use super::RenderError;

/// The mirrors in a cluster's annotation.
pub(super) fn of_cluster(annotation: &str) -> Result<Vec<ImageMirror>, RenderError> {
    #[derive(Deserialize)]
    struct Annotation {
        registries: Option<Vec<ImageMirror>>,
    }
    if annotation.trim().is_empty() {
        return Ok(Vec::new());
    }
    let parsed: Annotation = serde_json::from_str(annotation)
        .map_err(|error| RenderError::Registries(error.to_string()))?;
    Ok(parsed.registries.unwrap_or_default())
}

/// The last mirror that changes the name wins.
pub(super) fn mirrored(image: &str, mirrors: &[ImageMirror]) -> Option<String> {
    mirrors.iter().rev().filter_map(|mirror| apply(image, mirror)).find(|new| new != image)
}

fn apply(image: &str, ImageMirror { source, mirror }: &ImageMirror) -> Option<String> {
    let source = source.trim_end_matches('/');
    let mirror = mirror.trim_end_matches('/');
    if !source.is_empty() {
        return Some(format!("{mirror}{}", image.strip_prefix(source)?));
    }
    let name = image.rsplit('/').next()?;
    Some(if mirror.is_empty() { name.to_owned() } else { format!("{mirror}/{name}") })
}
