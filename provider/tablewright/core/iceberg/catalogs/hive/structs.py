"""Thrift structs by field id, with no generated classes.

A commit sends the metastore's own table back, and classes generated for one version of Hive
would drop the fields of the next.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from thrift.Thrift import TType

_SCALARS = {
    TType.BOOL: "Bool",
    TType.BYTE: "Byte",
    TType.I16: "I16",
    TType.I32: "I32",
    TType.I64: "I64",
    TType.DOUBLE: "Double",
}


class Value(NamedTuple):
    """A list, set or map holds its `items`' types, and its items as tuples of that many values."""

    type: int
    content: Any
    items: tuple[int, ...] = ()


Struct: TypeAlias = Mapping[int, Value]


def text(content: str) -> Value:
    return Value(TType.STRING, content)


def i32(content: int) -> Value:
    return Value(TType.I32, content)


def i64(content: int) -> Value:
    return Value(TType.I64, content)


def struct(fields: Struct) -> Value:
    return Value(TType.STRUCT, fields)


def text_list(contents: Iterable[str]) -> Value:
    return Value(TType.LIST, [(text(content),) for content in contents], (TType.STRING,))


def i32_list(contents: Iterable[int]) -> Value:
    return Value(TType.LIST, [(i32(content),) for content in contents], (TType.I32,))


def struct_list(contents: Iterable[Struct]) -> Value:
    return Value(TType.LIST, [(struct(content),) for content in contents], (TType.STRUCT,))


def text_map(contents: Mapping[str, str]) -> Value:
    pairs = [(text(key), text(value)) for key, value in contents.items()]
    return Value(TType.MAP, pairs, (TType.STRING, TType.STRING))


def elements(value: Value | None) -> list[Any]:
    return [element.content for (element,) in value.content] if value else []


def entries(value: Value | None) -> dict[Any, Any]:
    return {key.content: entry.content for key, entry in value.content} if value else {}


def read_value(protocol: Any, type_: int) -> Value:
    """For the binary protocol, in which only a struct has an end marker."""
    if type_ == TType.STRUCT:
        fields = {}
        while (header := protocol.readFieldBegin())[1] != TType.STOP:
            fields[header[2]] = read_value(protocol, header[1])
        return struct(fields)
    if type_ == TType.STRING:
        # Binary fields share the type, and come back unchanged this way.
        return text(protocol.readBinary().decode(errors="surrogateescape"))
    if type_ in (TType.LIST, TType.SET, TType.MAP):
        *items, size = protocol.readMapBegin() if type_ == TType.MAP else protocol.readListBegin()
        content = [tuple(read_value(protocol, item) for item in items) for _ in range(size)]
        return Value(type_, content, tuple(items))
    return Value(type_, getattr(protocol, f"read{_SCALARS[type_]}")())


def write_value(protocol: Any, value: Value) -> None:
    if value.type == TType.STRUCT:
        for field_id, field in value.content.items():
            protocol.writeFieldBegin("", field.type, field_id)
            write_value(protocol, field)
        protocol.writeFieldStop()
    elif value.type == TType.STRING:
        protocol.writeBinary(value.content.encode(errors="surrogateescape"))
    elif value.items:
        begin = protocol.writeMapBegin if value.type == TType.MAP else protocol.writeListBegin
        begin(*value.items, len(value.content))
        for item in value.content:
            for part in item:
                write_value(protocol, part)
    else:
        getattr(protocol, f"write{_SCALARS[value.type]}")(value.content)
