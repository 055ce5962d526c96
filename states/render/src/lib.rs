//! Jinja, Tera and YAML, from text to located data.
