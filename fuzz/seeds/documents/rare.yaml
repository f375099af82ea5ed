%YAML 1.1
---
? explicit
: !x%20y 1
plain: one

  two
verbatim: !<tag:a,b> {: empty, b}# comment"\u2028": |+
  kept

...
---
second: 1
