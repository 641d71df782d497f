"""What a table should hold, in terms that owe nothing to either format."""

from dataclasses import dataclass, field, replace

REGIONS = ("eu", "us")
FIXED_COLUMNS = ("id", "region")


@dataclass(frozen=True)
class Definition:
    """`columns` map each name to the column's identity, which a rename keeps."""

    columns: dict = field(default_factory=lambda: {name: name for name in (*FIXED_COLUMNS, "a")})
    partitioned_by: frozenset = frozenset({"region"})

    @property
    def outline(self):
        return set(self.columns), self.partitioned_by

    def named(self, rows):
        """`rows` map each id to values by identity. The result is what a reader should return."""
        return [
            {name: row.get(identity) for name, identity in self.columns.items()}
            for _, row in sorted(rows.items())
        ]

    def new_row(self, id_, value):
        fixed = {"id": id_, "region": REGIONS[id_ % len(REGIONS)]}
        identities = enumerate(self.columns.values())
        return {identity: 10 * value + at for at, identity in identities} | fixed

    def repartitioned(self, columns):
        return replace(self, partitioned_by=frozenset(columns))


@dataclass(frozen=True, eq=False)
class ColumnChange:
    """Adds `new`, drops `old`, or renames the one to the other."""

    old: str | None
    new: str | None

    @classmethod
    def of(cls, definition, name, other):
        """Few names are in play, so that a dropped or renamed one is soon used again."""
        if name not in definition.columns:
            return cls(None, name)
        return cls(name, None if other in definition.columns else other)

    def __call__(self, definition):
        columns = dict(definition.columns)
        identity = columns.pop(self.old, self)
        return replace(definition, columns=columns | ({self.new: identity} if self.new else {}))

    def as_migration(self):
        if self.old is None:
            return {"op": "add_column", "name": self.new, "type": "long"}
        if self.new is None:
            return {"op": "delete_column", "name": self.old}
        return {"op": "rename_column", "name": self.old, "new_name": self.new}


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


def pick(items, number):
    items = list(items)
    return items[number % len(items)]
