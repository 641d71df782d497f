"""Lets PyIceberg write and read tables in the file-system layout, which it has no catalog for."""

from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io import load_file_io
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.serializers import FromInputFile, ToOutputFile
from pyiceberg.table import CommitTableResponse, Table
from pyiceberg.table.metadata import new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import update_table_metadata


class FileSystemCatalog(NoopCatalog):
    """For one writer at a time. It trusts the version hint as far as Java does."""

    def __init__(self, warehouse, properties):
        super().__init__("folders", **properties)
        self._warehouse = warehouse
        self._io = load_file_io(self.properties, warehouse)

    def create_namespace_if_not_exists(self, namespace):
        """A namespace is only a folder."""

    def create_table(self, identifier, schema):
        metadata = new_table_metadata(
            self._convert_schema_if_needed(schema),
            UNPARTITIONED_PARTITION_SPEC,
            UNSORTED_SORT_ORDER,
            self._folder(identifier),
            {},
        )
        self._publish(metadata, 1)
        return self.load_table(identifier)

    def load_table(self, identifier):
        folder = self._folder(identifier)
        location = _metadata_file(folder, self._version(folder))
        metadata = FromInputFile.table_metadata(self._io.new_input(location))
        return Table(self.identifier_to_tuple(identifier), metadata, location, self._io, self)

    def commit_table(self, table, requirements, updates):
        base = self.load_table(table.name())
        for requirement in requirements:
            requirement.validate(base.metadata)
        metadata = update_table_metadata(
            base.metadata, updates, metadata_location=base.metadata_location
        )
        location = self._publish(metadata, self._version(metadata.location) + 1)
        return CommitTableResponse(metadata=metadata, metadata_location=location)

    def _folder(self, identifier):
        return "/".join((self._warehouse, *self.identifier_to_tuple(identifier)))

    def _version(self, folder):
        with self._io.new_input(f"{folder}/metadata/version-hint.text").open() as hint:
            version = int(hint.read())
        while self._io.new_input(_metadata_file(folder, version + 1)).exists():
            version += 1
        return version

    def _publish(self, metadata, version):
        location = _metadata_file(metadata.location, version)
        ToOutputFile.table_metadata(metadata, self._io.new_output(location))
        hint = self._io.new_output(f"{metadata.location}/metadata/version-hint.text")
        with hint.create(overwrite=True) as stream:
            stream.write(str(version).encode())
        return location


def _metadata_file(folder, version):
    return f"{folder}/metadata/v{version}.metadata.json"
