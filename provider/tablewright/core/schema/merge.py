"""Bringing a draft in line with a declared schema. Columns are matched by name alone."""

from __future__ import annotations

from dataclasses import replace

from tablewright.core.errors import InvalidArgumentError, RefusedError
from tablewright.core.schema.draft import ROOT, Draft
from tablewright.core.schema.types import Field, Schema, StructType, Type, children, is_nested


def union_by_name(draft: Draft, other: Schema, case_sensitive: bool) -> None:
    """Java's `unionByNameWith`: new columns are optional, and a narrower type changes nothing."""

    def union(field_id: int, existing: Type, wanted: Type) -> None:
        pairs = _pairs(existing, wanted, case_sensitive)
        # Inner levels first, which is the order in which Java hands out ids.
        for field, partner in pairs:
            if partner and _same_kind(partner.type, field.type):
                union(partner.id, partner.type, field.type)
        for field, partner in pairs:
            if partner is None:
                draft.add(field_id, replace(field, required=False))
                continue
            if not field.required:
                draft.set_required(partner.id, False)
            narrower = draft.rules.can_promote(field.type, partner.type)
            if not narrower and not _same_kind(partner.type, field.type):
                draft.promote(partner.id, field.type)
            _annotate(draft, partner, field)

    union(ROOT, draft.original.struct, other.struct)


def match_schema(draft: Draft, target: Schema, case_sensitive: bool, may_delete: bool) -> None:
    """Docs, defaults and identifier fields that `target` does not state are kept."""
    ids: dict[int, int] = {}
    left_out: list[int] = []

    def match(field_id: int, existing: Type, wanted: Type) -> None:
        for field, partner in _pairs(existing, wanted, case_sensitive):
            if partner is None:
                added = draft.field(draft.add(field_id, field))
                ids[field.id] = added.id
                match(added.id, added.type, field.type)
                continue
            ids[field.id] = partner.id
            draft.set_required(partner.id, field.required)
            if _same_kind(partner.type, field.type):
                match(partner.id, partner.type, field.type)
            else:
                draft.promote(partner.id, field.type)
            _annotate(draft, partner, field)
        order = [ids[field.id] for field in children(wanted)]
        for member_id in sorted({member.id for member in children(existing)} - set(order)):
            left_out.append(member_id)
            draft.delete(member_id)
        draft.reorder(field_id, order)

    match(ROOT, draft.original.struct, target.struct)
    if left_out and not may_delete:
        names = ", ".join(f"'{draft.name_of(each)}'" for each in left_out)
        raise RefusedError(
            f"The wanted schema leaves out {names}: set allow_column_deletion to delete, "
            "or use rename_column first if a column only has a new name."
        )
    if target.identifier_field_ids:
        draft.identifier_ids = tuple(
            ids[each] for each in target.identifier_field_ids if each in ids
        )


def _same_kind(existing: Type, wanted: Type) -> bool:
    return is_nested(existing) and type(existing) is type(wanted)


def _pairs(existing: Type, wanted: Type, case_sensitive: bool) -> list[tuple[Field, Field | None]]:
    if not isinstance(existing, StructType):
        return list(zip(children(wanted), children(existing), strict=True))
    exact = {member.name: member for member in existing.fields}
    folded = {} if case_sensitive else {name.lower(): member for name, member in exact.items()}
    pairs = [
        (field, exact.get(field.name) or folded.get(field.name.lower()))
        for field in children(wanted)
    ]
    matched = [partner.id for _, partner in pairs if partner]
    if len(matched) != len(set(matched)):
        raise InvalidArgumentError("The declared schema has names that differ only in letter case.")
    return pairs


def _annotate(draft: Draft, existing: Field, wanted: Field) -> None:
    if wanted.doc is not None and wanted.doc != existing.doc:
        draft.set_doc(existing.id, wanted.doc)
    if wanted.write_default is not None:
        draft.set_default(existing.id, wanted.write_default)
