//! The page's one script, and the data that it reads.
//!
//! The script is written as ES modules, which the linter and the type check follow. A page is one
//! file, so they are joined here without their imports and exports. That needs no bundler, but no two
//! modules may have the same name at their top level.

use maud::{Markup, PreEscaped, html};
use serde_json::Value;

macro_rules! modules {
    ($($name:literal)*) => { &[$(include_str!(concat!("script/", $name, ".js")),)*] };
}

/// Each comes after those that it imports.
const MODULES: &[&str] = modules!(
    "dom" "groups" "units" "storage" "theme" "tooltip" "names" "colours" "surface" "finder" "tables"
    "flame/nodes" "flame/graph" "roofline/plot" "roofline/figure"
    "timeline/view" "timeline/tracks" "timeline/gaps" "timeline/sums" "timeline/captions"
    "timeline/stretch" "timeline/painter" "timeline/moves" "timeline/pointer" "timeline/figure"
    "links" "main"
);

/// The modules as one, without their comments.
pub fn joined() -> String {
    let (mut script, mut is_in_import) = (String::new(), false);
    for line in MODULES.iter().flat_map(|module| module.lines()) {
        let is_comment =
            ["//", "/**", "* ", "*/"].iter().any(|start| line.trim_start().starts_with(start));
        if is_in_import || line.starts_with("import ") {
            is_in_import = !line.ends_with(';');
        } else if !is_comment || line.contains("*/ ") {
            script += line.strip_prefix("export ").unwrap_or(line).trim_start();
            script.push('\n');
        }
    }
    script
}

/// A figure's data, which `script/data.js` describes. No text in it can end the element.
pub fn data(value: &Value) -> Markup {
    html! { script type="application/json" { (PreEscaped(value.to_string().replace('<', "\\u003c"))) } }
}
