#!/usr/bin/env python3
"""Writes the JSON Schema of specs: generate.py TABLES KILN OUTPUT. Run `ninja -C build schema`.

Families, keys, tiles and dtypes come from the loader's tables, which the program TABLES prints. A
field's type, choices and range come from what `kiln check` says that it wants in place of a wrong
value. Only the descriptions, and the few shapes that no one message gives, are written here.
"""

import json
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

Schema = dict[str, Any]
Place = Callable[[Any], Schema]  # makes a spec that has a given value at some place

# By key, or by "parent.key" where a key means something else under that parent.
DESCRIPTIONS = {
    "$schema": "Where editors find this schema.",
    "kiln": "The version of the spec format.",
    "name": "For messages; by default the file's name.",
    "description": "For people.",
    "family": "What kind of op this is.",
    "extends": "A built-in's name or a relative path: the spec that this one patches.",
    "dtypes": "The floating types that a call may use; by default all that the family has.",
    "tile": "Pinned tile parameters, which win over tuned ones.",
    "tune": "For each tile parameter, the values that kiln tune tries.",
    "tuned": "Tiles for particular calls, as kiln tune writes them.",
    "workloads": "Typical calls, for kiln compile, bench and tune.",
    "inputs": "Tensors that expressions may name.",
    "outputs": "Tensors that the op writes, each with its expression.",
    "scalars": "Run-time numbers that expressions may name.",
    "let": "Named values that later expressions share.",
    "op": "Which of the family's operations.",
    "out_of_range": "What an id outside the table does.",
    "axes": 'The axes to reduce, negative from the end, or "all"; by default [-1].',
    "keep_dims": "Whether reduced axes stay, with extent 1.",
    "accumulate": "The type of the running result.",
    "map": "An expression that is applied before reducing.",
    "x_dtype": "The type of x, when it is not the call's.",
    "out_dtype": "The type of out, when it is not the call's.",
    "bound_checks": "How a ragged tail is read; every choice gives the same bits.",
    "axis": "The axis of a row; by default -1.",
    "causal": 'Hides later keys. true is "bottom_right": the last query sees the last key.',
    "masked_below": "A row whose scaled maximum is lower counts as hidden.",
    "epilogue": "An expression of acc and the inputs, applied to the product.",
    "tiled": "For each operand that is stored in tiles, the edges of each level, outermost first.",
    "precision": "Whether f32 may be multiplied as tf32.",
    "constant_weight": "No kernel that may still be running writes the second factor.",
    "window": "A causal query sees only its last so many keys.",
    "score": "An expression of s, head, query and key, applied before masking.",
    "operand.name": "What arguments and expressions call it.",
    "operand.dtype": "Its own type, when it does not share the call's.",
    "operand.default": "Its value when a call leaves it out.",
    "operand.expr": "The expression that gives its value.",
    "tuned.arch": "The architecture that the entry serves, such as sm_90.",
    "tuned.gpu": "The name of the one GPU that it serves.",
    "tuned.workload": "The call that was tuned.",
    "tuned.tile": "The tile that won.",
    "tuned.microseconds": "The time that it took.",
    "workload.dtype": "The call's floating type.",
    "workload.shapes": "Each tensor's extents.",
    "workload.dtypes": "The types of tensors that take several.",
    "workload.strides": "In elements, for tensors that are not contiguous.",
    "workload.offsets": "How many elements past an aligned address a tensor starts.",
    "workload.values": "A tensor's contents, repeated to fill it.",
    "workload.scalars": "The scalars' values.",
}
NUMBER: Schema = {"anyOf": [{"type": "number"}, {"enum": ["inf", "-inf", "nan"]}]}
NAME: Schema = {"type": "string", "pattern": "^[A-Za-z_][A-Za-z0-9_]{0,63}$"}
UNLIKE_ANY = "?" * 70  # too far from every known word for the loader to suggest one
WIDTH = 100


def nullable(schema: Schema) -> Schema:
    """The loader reads a null member as an absent one."""
    if "enum" in schema:
        return {**schema, "enum": [*schema["enum"], None]}
    if "type" in schema:
        return {**schema, "type": [schema["type"], "null"]}
    return {"anyOf": [*schema.get("anyOf", [schema]), {"type": "null"}]}


def array(items: Schema, **limits: Any) -> Schema:
    return {"type": "array", "items": items, **limits}


def whole(lowest: int, highest: int, multiple: int = 1) -> Schema:
    return {"type": "integer", "minimum": lowest, "maximum": highest} | (
        {"multipleOf": multiple} if multiple > 1 else {}
    )


def closed(members: dict[str, Schema], required: tuple[str, ...] = ()) -> Schema:
    properties = {key: each if key in required else nullable(each) for key, each in members.items()}
    schema: Schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return schema | ({"required": list(required)} if required else {})


def described(schema: Schema, parent: str = "") -> Schema:
    for key, member in schema["properties"].items():
        name = f"{parent}.{key}" if parent else key
        if name not in DESCRIPTIONS:
            sys.exit(f'the loader has a new key: add "{name}" to DESCRIPTIONS in {__file__}')
        schema["properties"][key] = {"description": DESCRIPTIONS[name], **member}
    return schema


class Generator:
    def __init__(self, tables: str, kiln: str) -> None:
        self.kiln = kiln
        self.tables = json.loads(subprocess.check_output([tables]))
        builtins = json.loads(subprocess.check_output([kiln, "list", "--json"]))
        self.builtins = {op["family"]: op["name"] for op in reversed(builtins)}
        self.definitions: dict[str, Schema] = {}

    def define(self, name: str, schema: Schema) -> Schema:
        if self.definitions.setdefault(name, schema) != schema:
            sys.exit(f"two different things would be defined as {name}")
        return {"$ref": f"#/definitions/{name}"}

    def refusal(self, spec: Schema) -> str:
        command = [self.kiln, "check", "/dev/stdin"]
        done = subprocess.run(
            command, input=json.dumps(spec), capture_output=True, text=True, check=False
        )
        return done.stderr.strip()

    def known(self, spec: Schema) -> list[str]:
        return self.refusal(spec).split("; known: ")[1].split(", ")

    def dtype(self, wanted: str) -> Schema:
        names = re.split(", | or ", wanted)
        spellings = [each for name in names for each in (name, *self.tables["spellings"][name])]
        caseless = re.sub("[a-z]", lambda m: f"[{m[0]}{m[0].upper()}]", "|".join(spellings))
        choices = [{"enum": names}, {"type": "string", "pattern": f"^({caseless})$"}]
        return self.define("-".join(names), {"anyOf": choices})

    def asked(self, place: Place) -> Schema:
        """The schema of a plain value, from what the loader wants there."""
        refusal = self.refusal(place(UNLIKE_ANY))
        if "; known: " in refusal:
            return {"enum": self.known(place(UNLIKE_ANY))}
        wanted = self.refusal(place({})).partition(", want ")[2]
        if limits := re.fullmatch(r"a whole number from (\S+) to (\S+)", wanted):
            return whole(int(limits[1]), int(limits[2]))
        if re.split(",| ", wanted)[0] in self.tables["spellings"]:
            return self.dtype(wanted)
        if wanted.startswith("a number"):
            return self.define("number", NUMBER)
        if wanted not in ("a string", "true or false"):
            sys.exit(f"{__file__} needs a shape for this field: {refusal}")
        return {"type": "string" if wanted == "a string" else "boolean"}

    def members(self, place: Place, shapes: dict[str, Schema], base: Schema) -> dict[str, Schema]:
        """Of the object at a place, where `base` would be valid."""

        def member(key: str) -> Schema:
            return shapes.get(key) or self.asked(lambda value: place({**base, key: value}))

        return {key: member(key) for key in self.known(place({UNLIKE_ANY: 0}))}

    def operands(self, key: str) -> Schema:
        base = {"name": "own"} | ({"expr": "1"} if key in ("outputs", "let") else {})
        rest = {"extends": "abs", "outputs": [{"name": "out", "expr": "1"}]}
        members = self.members(lambda entry: {**rest, key: [entry]}, {"name": NAME}, base)
        entry = described(closed(members, tuple(base)), "operand")
        return self.define(key, array(entry, minItems=int(key == "outputs")))

    def workload(self) -> Schema:
        largest, number = 2**53 - 1, self.define("number", NUMBER)
        by_operand = {
            "shapes": array(whole(0, largest), maxItems=12),
            "dtypes": self.dtype(", ".join(self.tables["spellings"])),
            "strides": array(whole(-largest, largest), maxItems=12),
            "offsets": whole(0, largest),
            "values": {"anyOf": [number, array(number, minItems=1)]},
            "scalars": number,
        }
        shapes = {
            key: {"type": "object", "additionalProperties": nullable(each)}
            for key, each in by_operand.items()
        }
        members = self.members(lambda call: {"extends": "abs", "workloads": [call]}, shapes, {})
        return self.define("workload", described(closed(members), "workload"))

    def tuned(self) -> Schema:
        """An entry whose tile breaks a limit is passed over, so any size is valid here."""
        shapes = {
            "arch": {"type": "string", "pattern": "^sm_0*(7[5-9]|[89][0-9]|[1-9][0-9]{2})a?$"},
            "workload": self.workload(),
            "tile": {"type": "object"},
        }
        base = {"arch": "sm_90", "workload": {"shapes": {"x": [1]}}, "tile": {}}
        members = self.members(lambda entry: {"extends": "abs", "tuned": [entry]}, shapes, base)
        return array(described(closed(members, tuple(base)), "tuned"))

    def field(self, family: str, key: str) -> Schema:
        def place(value: Any) -> Schema:
            return {"extends": self.builtins[family], key: value}

        if key in ("inputs", "outputs", "scalars", "let"):
            return self.operands(key)
        if key == "axes":
            axis = self.asked(lambda value: place([value]))
            return {"anyOf": [array(axis, uniqueItems=True), {"enum": ["all"]}]}
        if key == "causal":
            return {"enum": [True, False, *self.asked(place)["enum"]]}
        if key == "tiled":
            name = self.known(place({UNLIKE_ANY: 0}))[0]
            edge = self.asked(lambda value: place({name: [[value]]}))
            levels = self.define("levels", array(array(edge, minItems=1)))
            return closed(dict.fromkeys(["a", "b", "x", "weight", "out"], levels))
        return self.asked(place)

    def family(self, name: str, common: list[str]) -> Schema:
        form = self.tables["families"][name]
        kernel = {"enum": form["kernels"]}
        tile = {"kernel": kernel} | {key: whole(*limits) for key, limits in form["tile"].items()}
        tuned_tile = {"kernel": kernel} | dict.fromkeys(form["tile"], whole(1, 2**31 - 1))
        schema = described(closed({key: self.field(name, key) for key in form["keys"]}))
        schema["properties"] |= dict.fromkeys(common, True) | {
            "dtypes": {"items": self.dtype(form["dtypes"])},
            "tile": nullable(closed(tile)),
            "tune": nullable(closed({key: array(each, minItems=1) for key, each in tile.items()})),
            "tuned": {"items": {"properties": {"tile": closed(tuned_tile)}}},
        }
        return self.define(name, schema)

    def rule(self, name: str, common: list[str]) -> Schema:
        missing = re.findall(r'"(\w+)" is missing', self.refusal({"kiln": 1, "family": name}))
        present = dict.fromkeys(["kiln", *missing], self.present())
        return {
            "if": {"required": ["family"], "properties": {"family": {"const": name}}},
            "then": {
                "allOf": [self.family(name, common)],
                "required": list(present),
                "properties": present,
            },
        }

    def present(self) -> Schema:
        return self.define("present", {"not": {"type": "null"}})

    def schema(self) -> Schema:
        families = self.tables["families"]
        first = next(iter(families))
        keys = self.known({"extends": self.builtins[first], UNLIKE_ANY: 0})
        common = [key for key in keys if key not in families[first]["keys"]]
        shapes: dict[str, Schema] = {
            "kiln": {"enum": [1]},
            "name": {"type": "string", "minLength": 1, "maxLength": 200},
            "family": {"enum": list(families)},
            "dtypes": {"type": "array", "minItems": 1},
            "tile": {"type": "object"},
            "tune": {"type": "object"},
            "tuned": self.tuned(),
            "workloads": array(self.workload()),
        }
        members = {
            key: shapes.get(key)
            or ({"type": "string"} if key == "extends" else self.field(first, key))
            for key in common
        }
        given = {
            key: {"required": [key], "properties": {key: self.present()}}
            for key in ("family", "extends")
        }
        any_family = {"anyOf": [self.family(name, common) for name in families]}
        return {
            "$schema": "http://json-schema.org/draft-07/schema#",
            "$comment": "Generated from the loader by `ninja -C build schema`.",
            "title": "A kiln op spec",
            "type": "object",
            "properties": described(closed(members))["properties"],
            "oneOf": list(given.values()),
            "allOf": [
                *(self.rule(name, common) for name in families),
                {"if": given["extends"], "then": any_family},
            ],
            "definitions": self.definitions,
        }


def lay_out(value: Any, indent: str = "", lead: int = 0) -> str:
    """JSON that breaks only the objects and lists that do not fit their line."""
    flat, inner = json.dumps(value), indent + "  "
    if len(indent) + lead + len(flat) < WIDTH or not isinstance(value, dict | list):
        return flat
    if isinstance(value, list):
        lines, brackets = [lay_out(item, inner) for item in value], "[]"
    else:
        lines = [f'"{key}": {lay_out(item, inner, len(key) + 4)}' for key, item in value.items()]
        brackets = "{}"
    return f"{brackets[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{brackets[1]}"


if __name__ == "__main__":
    tables_path, kiln_path, output = sys.argv[1:]
    Path(output).write_text(lay_out(Generator(tables_path, kiln_path).schema()) + "\n")
