/// Why a template cannot be rendered. Its text is a sentence without the full stop.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum RenderError {
    #[error("it has no manifest, other than hooks")]
    Empty,
    #[error("manifest {number} ({title}) {problem}")]
    Manifest { number: usize, title: String, problem: String },
    #[error("registration {number} {problem}")]
    Registration { number: usize, problem: &'static str },
    #[error(
        "the cluster's annotation open-cluster-management.io/image-registries is no JSON with `registries`: {0}"
    )]
    Registries(String),
    #[error("the caBundle of its deployment config is not text in base64")]
    CaBundle,
    #[error("the add-on's name must be at most 63 letters, digits and inner '-' or '.'")]
    Name,
}
