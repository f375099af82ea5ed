//! Where an object names the images of its containers.

use serde_json::Value;

const CONTAINER_LISTS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];
/// Each place holds a copy of its path, so a huge key over a long list would take gigabytes.
const MAX_POINTER_BYTES: usize = 1024;

#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Image<'a> {
    /// A JSON Pointer into the object.
    pub pointer: String,
    pub name: &'a str,
}

/// Containers are found by their shape, since custom workloads embed a pod's spec wherever they like.
pub fn of(object: &Value) -> Vec<Image<'_>> {
    let mut images = Vec::new();
    // A PodTemplate has no `spec`.
    for field in ["spec", "template"] {
        search(&object[field], &format!("/{field}"), &mut images);
    }
    images
}

fn search<'a>(value: &'a Value, pointer: &str, images: &mut Vec<Image<'a>>) {
    if pointer.len() > MAX_POINTER_BYTES {
        return;
    }
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        search(item, &format!("{pointer}/{index}"), images);
    }
    for (key, child) in value.as_object().into_iter().flatten() {
        let pointer = format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
        let Some(containers) = child.as_array().filter(|_| CONTAINER_LISTS.contains(&&**key))
        else {
            search(child, &pointer, images);
            continue;
        };
        for (index, container) in containers.iter().enumerate() {
            if let Some(name) = container["image"].as_str() {
                images.push(Image { pointer: format!("{pointer}/{index}/image"), name });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn containers_are_found_at_any_depth_and_only_in_the_spec() {
        let pod = json!({"containers": [{"name": "imageless"}, {"image": "web:1"}], "image": "x"});
        let object = json!({"spec": {"roles": [{"a/b": pod}]}, "status": pod});
        let pointer = "/spec/roles/0/a~1b/containers/1/image".to_owned();
        assert_eq!(object.pointer(&pointer), Some(&json!("web:1")));
        assert_eq!(of(&object), [Image { pointer, name: "web:1" }]);
    }
}
