"""The Iceberg REST catalog protocol: https://iceberg.apache.org/rest-catalog-spec/."""
