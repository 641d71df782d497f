"""YAML whose scalars stay text: it would turn a column `no` into false and an id `010` into 8."""

from __future__ import annotations

from collections import Counter
from typing import Any

import yaml


class _TextLoader(yaml.SafeLoader):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        is_typed = kind is yaml.ScalarNode and not tag.endswith((":null", ":merge"))
        return self.DEFAULT_SCALAR_TAG if is_typed else tag

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        if isinstance(node, yaml.MappingNode):
            keys = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
            for key, count in keys.items():
                if count > 1:
                    raise ValueError(f"has the key '{key}' twice")
        return super().construct_mapping(node, deep)


def parse_yaml(text: str) -> Any:
    """Raises `ValueError` with the end of a sentence."""
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " (it has a no-break space, which is not a space)" if "\xa0" in text else ""
        raise ValueError(f"is not valid YAML or JSON{line}: {error.problem}{hint}") from None
    except yaml.YAMLError:
        raise ValueError("holds a control character, so it is not YAML or JSON") from None
