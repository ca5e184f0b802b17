"""Other people's configs, in JSON, YAML or Python. Nothing in them is run."""

import ast
import contextlib
import json
import re
from typing import Any

import yaml
from etils import epath

from vocoder_tpu.base.errors import require

Config = dict[str, Any]
YAML_SUFFIXES = (".yaml", ".yml")
TAG = "!"  # The key under which a YAML mapping has its tag, such as "!new:package.Class".


class InertLoader(yaml.SafeLoader):
    """Reads a tagged node as the plain data under the tag, so nothing is imported or called."""

    def construct_tagged(self, _: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return {TAG: node.tag, **self.construct_mapping(node, deep=True)}
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node, deep=True)
        # HyperPyYAML's "!ref <name>" stands for a value at the top of the file.
        if node.tag == "!ref" and (name := re.fullmatch(r"<(\w+)>", node.value)):
            for key, value in self.root.value:
                if key.value == name[1]:
                    return self.construct_object(value, deep=True)
        return node.value

    def construct_document(self, node: yaml.Node) -> Any:
        self.root = node
        return super().construct_document(node)


InertLoader.add_multi_constructor("", InertLoader.construct_tagged)


def assignments(statements: list[ast.stmt], names: Config) -> Config:
    """Follows a Python file's `NAME = LITERAL` and `if NAME == LITERAL`, without running it."""
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], value):
                names.pop(name, None)
                with contextlib.suppress(ValueError):
                    names[name] = ast.literal_eval(value)
            case ast.If(ast.Compare(ast.Name(name), [ast.Eq()], [ast.Constant(value)])):
                assignments(statement.body if names[name] == value else statement.orelse, names)
            case ast.Expr(ast.Constant()) | ast.Import() | ast.ImportFrom():
                pass
            case _:
                raise ValueError(f"Line {statement.lineno} is code, which is never run")
    return names


def uncommented(content: bytes) -> str:
    """Coqui's published configs have // comments. A string is matched only to pass over it."""
    text = content.decode(json.detect_encoding(content))
    return re.sub(r'("(?:\\.|[^"\\])*")|//.*', r"\1", text)


def read_config_file(file: epath.Path) -> Config:
    """Raises a ValueError if it is no mapping."""
    content = file.read_bytes()
    try:
        if file.suffix == ".py":
            return assignments(ast.parse(content).body, {})
        is_yaml = file.suffix in YAML_SUFFIXES
        config = yaml.load(content, InertLoader) if is_yaml else json.loads(uncommented(content))
    except (yaml.YAMLError, SyntaxError, KeyError, AttributeError, RecursionError) as error:
        raise ValueError(" ".join(str(error).split())) from None
    require(isinstance(config, dict), "It is not a mapping of names to values.")
    return config


def config_text(file: epath.Path, config: Config) -> bytes:
    text = json.dumps(config, indent=1) + "\n"
    if file.suffix in YAML_SUFFIXES:
        text = yaml.safe_dump(json.loads(text), sort_keys=False)
    return text.encode()


def whole_numbers(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(whole_numbers, value))
    require(isinstance(value, int | float) and value % 1 == 0, f"{value!r} is not a whole number.")
    return int(value)


def read_sizes(config: Config, names: dict[str, str]) -> dict[str, Any]:
    """`names` maps our fields to their names for them."""
    return {ours: whole_numbers(config[theirs]) for ours, theirs in names.items()}


def write_sizes(owner: object, names: dict[str, str]) -> Config:
    return {theirs: getattr(owner, ours) for ours, theirs in names.items()}
