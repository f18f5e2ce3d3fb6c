//! What can go wrong with a call. A node that is not ready is a [`Report`](crate::Report), not an
//! error.

use std::any::Any;
use std::io;

use crate::settings::ConfigError;
use crate::text;

/// Why a call could not do its work.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The configuration is wrong.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// An argument is malformed or out of range.
    #[error("{0}")]
    InvalidArgument(String),
    /// The system refused a resource, such as a thread or a descriptor.
    #[error("cannot {action}: {}", text::cause(source))]
    #[non_exhaustive]
    System {
        /// What was attempted.
        action: &'static str,
        /// The system's answer.
        source: io::Error,
    },
    /// A bug in nodegate.
    #[error("internal error (a bug in nodegate): {0}")]
    Internal(String),
}

impl Error {
    pub(crate) fn system(action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::System { action, source }
    }

    /// For an error that is given out more than once. `io::Error` has no `clone`.
    pub(crate) fn duplicate(&self) -> Self {
        match self {
            Self::Config(error) => Self::Config(error.clone()),
            Self::InvalidArgument(message) => Self::InvalidArgument(message.clone()),
            Self::System { action, source } => {
                Self::System { action, source: io::Error::new(source.kind(), text::cause(source)) }
            }
            Self::Internal(message) => Self::Internal(message.clone()),
        }
    }

    /// Runs `work`, turning a panic into [`Error::Internal`].
    pub(crate) fn catching<T>(work: impl FnOnce() -> Result<T, Self>) -> Result<T, Self> {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).map_err(Self::of_panic)?
    }

    pub(crate) fn of_panic(payload: Box<dyn Any + Send>) -> Self {
        Self::Internal(text::one_line(panic_text(&*payload)))
    }
}

pub(crate) fn panic_text(payload: &(dyn Any + Send)) -> &str {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    formatted.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("panic")
}
