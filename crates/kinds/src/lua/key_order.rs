//! In Karmada's Lua, `pairs` gives a table's keys in the order in which they were added, and scripts
//! rely on that to keep conditions in order. Lua 5.1 records no such order. So each `{}` in a script
//! becomes a call that makes a table which does.

/// The parentheses make it valid wherever `{}` is, also in `f{}`.
const ORDERED_TABLE: &str = "(__ordered_table())";

/// It returns the function that makes such a table, and the `pairs` that follows its order.
pub(super) const LIBRARY: &str = r#"
local orders = setmetatable({}, {__mode = "k"})
local recording = {}
function recording.__newindex(table, key, value)
  rawset(table, key, value)
  if type(key) ~= "string" then return end
  local order = orders[table] or {}
  orders[table] = order
  if not order[key] then
    order[key] = true
    order[#order + 1] = key
  end
end

return function() return setmetatable({}, recording) end, function(table)
  local order = orders[table]
  if not order then return pairs(table) end
  local keys, index = {}, 0
  for key in pairs(table) do
    if type(key) ~= "string" then keys[#keys + 1] = key end
  end
  for _, key in ipairs(order) do keys[#keys + 1] = key end
  return function()
    repeat index = index + 1 until keys[index] == nil or table[keys[index]] ~= nil
    if keys[index] ~= nil then return keys[index], table[keys[index]] end
  end
end
"#;

/// Strings, comments and line numbers stay as they are.
pub(super) fn with_ordered_tables(script: &str) -> String {
    let mut rewritten = String::with_capacity(script.len());
    let mut rest = script;
    while !rest.is_empty() {
        let inside = rest.strip_prefix('{').map(|inside| inside.trim_start_matches(' '));
        if let Some(after) = inside.and_then(|inside| inside.strip_prefix('}')) {
            rewritten += ORDERED_TABLE;
            rest = after;
        } else {
            let (token, after) = rest.split_at_checked(token_length(rest)).unwrap_or((rest, ""));
            rewritten += token;
            rest = after;
        }
    }
    rewritten
}

/// That of the comment or string that the text starts with, or else of its first character.
fn token_length(text: &str) -> usize {
    if let Some(comment) = text.strip_prefix("--") {
        let line = || comment.find(['\n', '\r']).unwrap_or(comment.len());
        return "--".len() + long_bracket_length(comment).unwrap_or_else(line);
    }
    let mut characters = text.char_indices();
    let Some((_, first)) = characters.next() else { return 0 };
    if first != '"' && first != '\'' {
        return long_bracket_length(text).unwrap_or(first.len_utf8());
    }
    while let Some((index, character)) = characters.next() {
        if character == '\\' {
            characters.next();
        } else if character == first {
            return index + 1;
        }
    }
    text.len()
}

/// For text that starts like `[[` or `[==[`.
fn long_bracket_length(text: &str) -> Option<usize> {
    let after_bracket = text.strip_prefix('[')?;
    let after_level = after_bracket.trim_start_matches('=');
    let end = format!("]{}]", "=".repeat(after_bracket.len() - after_level.len()));
    let body = after_level.strip_prefix('[')?;
    Some(body.split_once(&end).map_or(text.len(), |(_, after)| text.len() - after.len()))
}
