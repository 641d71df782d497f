# yaml-language-server: $schema=../provider/tablewright/fleet/policy.schema.json
version: 1
max_bytes: 500GB

catalogs:
  - name: iceberg_default
    tables: ["shop.*"]
    exclude: ["*.tmp_*"]

defaults:
  compact: {partial_progress: true}
  expire_snapshots: {older_than: 7d, retain_last: 5}
  remove_orphans: true

overrides:
  - tables: ["shop.events"]
    compact: {target_file_size: 256MB, sort_order: ts}
    verify: true
