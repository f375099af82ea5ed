#cloud-config
base: &base {mode: 0644, on: no, "quoted": 'a: b'}
merged:
  <<: *base
  tagged: !Ref logs
script: |
  set -e

    run
folded: >-
  one
  two
list: [1.10, ~, [], {}, "\t"]
